package cm

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// retry is a little more than the time between two sends of a message.
const retry = 1100 * time.Millisecond

func padded(s string, n int) []byte { return append([]byte(s), make([]byte, n-len(s))...) }

func TestParametersReachTheRightQP(t *testing.T) {
	p := newPair(t)
	l := p.listen(wire.RC, 0)
	active := p.connect(wire.RC, Params{QPN: 11, Private: []byte("hello"), ResponderResources: 2, InitiatorDepth: 40, Retry: 5, RNRRetry: 3})
	p.expect(0, "REQ server:CONNECT_REQUEST")
	e := p.events[ConnectRequest]
	passive := e.ID
	if e.Listener != l || !bytes.Equal(e.Params.Private, padded("hello", 56)) || e.Params.ResponderResources != 40 || e.Params.InitiatorDepth != 2 {
		t.Errorf("the request is %+v", e)
	}
	if passive.RemoteAddr() != active.LocalAddr() || passive.LocalAddr() != serverAddr {
		t.Errorf("the request is from %v to %v", passive.RemoteAddr(), passive.LocalAddr())
	}
	if rtr, _, _ := passive.QPAttr(roce.StateRTR); rtr.PeerReadDepth != 16 {
		t.Errorf("the QP would serve %d READs, beyond the device's 16", rtr.PeerReadDepth)
	}
	p.must(passive.Accept(Params{QPN: 22, Private: []byte("welcome"), ResponderResources: 8, RNRRetry: 6}))
	p.expect(0, "REP client:CONNECT_RESPONSE")
	if got := p.events[ConnectResponse].Params.Private; !bytes.Equal(got, padded("welcome", 196)) {
		t.Errorf("the response carries %q", got)
	}

	reqPSN, repPSN := decode(p.last(wire.CMReq)).StartPSN, decode(p.last(wire.CMRep)).StartPSN
	there := active.Path()
	back := there
	back.Local, back.Remote = there.Remote, there.Local
	for id, steps := range map[*ID][]roce.QPAttr{
		active: {
			{State: roce.StateInit, Port: 1, Access: roce.RemoteWrite},
			{State: roce.StateRTR, Port: 1, Path: there.Route(), MTU: there.MTU, DestQPN: 22, RecvPSN: reqPSN},
			{State: roce.StateRTS, Port: 1, SendPSN: repPSN, Timeout: 17, RetryCount: 5, RNRRetry: 6, ReadDepth: 8},
		},
		passive: {
			{State: roce.StateInit, Port: 1, Access: roce.RemoteWrite | roce.RemoteRead | roce.RemoteAtomic},
			{State: roce.StateRTR, Port: 1, Path: back.Route(), MTU: back.MTU, DestQPN: 11, RecvPSN: repPSN, PeerReadDepth: 8},
			{State: roce.StateRTS, Port: 1, SendPSN: reqPSN, Timeout: 17, RetryCount: 5, RNRRetry: 3},
		},
	} {
		for _, want := range steps {
			if got, mask, err := id.QPAttr(want.State); got != want || mask != Mask(wire.RC, want.State) {
				t.Errorf("%v:\n got %+v with %v (%v)\nwant %+v", id.LocalAddr(), got, mask, err, want)
			}
		}
	}
}

func TestEachLostMessageIsMadeGood(t *testing.T) {
	p := newPair(t)
	l := p.listen(wire.RC, 0)
	p.lose(wire.CMReq, 1)
	active := p.connect(wire.RC, Params{})
	p.expect(retry, "(REQ) REQ server:CONNECT_REQUEST")
	passive := p.events[ConnectRequest].ID

	p.lose(wire.CMRep, 1)
	p.must(passive.Accept(p.params()))
	p.expect(retry-50*time.Millisecond, "(REP) REQ REP client:CONNECT_RESPONSE")

	p.lose(wire.CMRTU, 1)
	p.must(active.Establish())
	p.expect(retry, "(RTU) REP RTU server:ESTABLISHED")

	p.lose(wire.CMDReq, 1)
	p.must(active.Disconnect())
	p.expect(retry, "(DREQ) DREQ server:DISCONNECTED")

	p.lose(wire.CMDRep, 1)
	p.must(passive.Disconnect())
	p.expect(2*retry, "(DREP) server:TIMEWAIT_EXIT DREQ DREP client:DISCONNECTED client:TIMEWAIT_EXIT")
	for _, id := range []*ID{l, active, passive} {
		id.Close()
	}
	p.expectEmpty()
}

func TestSilenceEndsInUnreachable(t *testing.T) {
	p := newPair(t)
	p.lose(wire.CMReq, 99)
	p.connect(wire.RC, Params{})
	p.expect(16*retry, strings.Repeat("(REQ) ", 16)+"client:UNREACHABLE REJ4")
	if err := p.events[Unreachable].Err; !errors.Is(err, syscall.ETIMEDOUT) || !strings.Contains(err.Error(), "16 sends of a REQ") {
		t.Error(err)
	}
}

func TestUnansweredRepEndsBothSides(t *testing.T) {
	p := newPair(t)
	_, passive := p.requested()
	p.drop = func(m *wire.CMMessage) bool { return m.Kind == wire.CMRep }
	p.must(passive.Accept(p.params()))
	p.run(17 * retry)
	if e := p.events[Unreachable]; e.ID == nil || p.events[Rejected].Reason != wire.RejectTimeout {
		t.Errorf("happened: %v", p.log)
	}
}

func TestLinkErrorEndsTheAttemptEarly(t *testing.T) {
	p := newPair(t)
	p.lose(wire.CMReq, 99)
	p.connect(wire.RC, Params{})
	p.run(0)
	p.client.Unreachable(serverIP, errors.New("no ARP answer yet"))
	p.run(2 * retry)
	p.client.Unreachable(clientIP, errors.New("another host"))
	p.expect(0, "(REQ) (REQ) (REQ)")
	p.client.Unreachable(serverIP, errors.New("no route"))
	p.expect(time.Minute, "client:UNREACHABLE")
}

func TestSlowApplicationsGetMoreTime(t *testing.T) {
	p := newPair(t)
	active, passive := p.requested()
	if !p.server.Unready() || p.client.Unready() {
		t.Error("the server alone is waiting for its application")
	}
	p.expect(30*time.Second, "REQ MRA REQ MRA")
	p.must(passive.Accept(p.params()))
	p.expect(30*time.Second, "REP client:CONNECT_RESPONSE REP MRA REP MRA")
	p.must(active.Establish())
	p.expect(time.Hour, "RTU server:ESTABLISHED")
}

func TestMRAsCannotHoldARequestForEver(t *testing.T) {
	p := newPair(t)
	p.requested()
	p.run(10 * time.Minute)
	if err := p.events[Unreachable].Err; err == nil || !strings.Contains(err.Error(), "neither accepted nor rejected") {
		t.Errorf("got %v after %v", err, p.log)
	}
}

func TestDataStandsInForTheRTU(t *testing.T) {
	p := newPair(t)
	active, passive := p.accepted()
	p.must(passive.Notify())
	p.must(active.Establish())
	p.expect(time.Hour, "server:ESTABLISHED RTU")
	if err := passive.Notify(); !errors.Is(err, syscall.EISCONN) {
		t.Error(err)
	}
}

func TestRejectionIsRepeatedAndNotAskedAgain(t *testing.T) {
	p := newPair(t)
	_, passive := p.requested()
	p.lose(wire.CMRej, 1)
	p.must(passive.Reject(0, []byte("no")))
	passive.Close()
	p.expect(time.Hour, "(REJ28) REQ REJ28 client:REJECTED")
	if e := p.events[Rejected]; e.Reason != wire.RejectConsumer || !bytes.Equal(e.Params.Private, padded("no", 148)) {
		t.Errorf("%+v", e)
	}
}

func TestRequestsThatAreRefusedUnasked(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*wire.CMMessage)
		want   string
	}{
		"another port":       {func(m *wire.CMMessage) { m.Service++ }, "REJ8"},
		"another space":      {func(m *wire.CMMessage) { m.Service = wire.PortSpaceIB.Service(7174) }, "REJ8"},
		"no IP service":      {func(m *wire.CMMessage) { m.Service |= 1 << 40 }, "REJ8"},
		"no IP header":       {func(m *wire.CMMessage) { m.Private = nil }, "REJ8"},
		"UC":                 {func(m *wire.CMMessage) { m.Transport = wire.UC }, "REJ9"},
		"UC as Linux has it": {func(m *wire.CMMessage) { m.Transport, m.Service = wire.UC, wire.PortSpaceIB.Service(7174) }, "REJ9"},
		"XRC":                {func(m *wire.CMMessage) { m.Transport, m.ExtendedTransport = 3, 1 }, "REJ9"},
		"another GID":        {func(m *wire.CMMessage) { m.Path.Remote = clientIP }, "REJ12"},
		"no MTU":             {func(m *wire.CMMessage) { m.MTU = 9 }, "REJ26"},
		"another version":    {func(m *wire.CMMessage) { m.ClassVersion = 1 }, "REJ31"},
		"another method":     {func(m *wire.CMMessage) { m.Method = 1 }, ""},
		"unknown attribute":  {func(m *wire.CMMessage) { m.Kind = 0x19 }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.established()
			p.server.Receive(altered(p.last(wire.CMReq), func(m *wire.CMMessage) {
				m.LocalID++
				m.QPN++
				c.change(m)
			}))
			p.expect(0, c.want)
		})
	}
}

func TestPathMTUFallsToTheListeners(t *testing.T) {
	p := newPair(t)
	p.listen(wire.RC, 0).Options.MTU = 1024
	active := p.connect(wire.RC, Params{Private: []byte("again")})
	p.expect(0, "REQ REJ26 REQ server:CONNECT_REQUEST")
	e := p.events[ConnectRequest]
	if active.Path().MTU != 1024 || e.ID.Path().MTU != 1024 || !bytes.Equal(e.Params.Private, padded("again", 56)) {
		t.Errorf("the paths are %+v and %+v, the data %q", active.Path(), e.ID.Path(), e.Params.Private)
	}
}

func TestStaleConnectionIsEnded(t *testing.T) {
	p := newPair(t)
	active, _ := p.established()
	forgotten := active.x.local.QPN
	p.client = New(p.client.cfg)
	p.connect(wire.RC, Params{QPN: forgotten})
	p.expect(0, "REQ DREQ REJ10 client:REJECTED DREP server:DISCONNECTED")
	p.connect(wire.RC, Params{QPN: forgotten})
	p.expect(0, "REQ server:CONNECT_REQUEST")
}

func TestStaleRepIsRejected(t *testing.T) {
	p := newPair(t)
	_, old := p.established()
	_, passive := p.requested()
	p.must(passive.Accept(Params{QPN: old.x.local.QPN}))
	p.expect(0, "REP client:REJECTED DREQ server:DISCONNECTED REJ10 server:REJECTED")
}

func TestLateDuplicatesStartNothing(t *testing.T) {
	p := newPair(t)
	active, passive := p.established()
	p.server.Receive(p.last(wire.CMReq))
	p.server.Receive(p.last(wire.CMRTU))
	p.expect(0, "")
	active.Close()
	p.expect(0, "DREQ server:DISCONNECTED")
	passive.Close()
	p.server.Receive(p.last(wire.CMReq))
	p.expect(0, "DREP REJ10")
}

func TestCrossedDisconnects(t *testing.T) {
	p := newPair(t)
	active, passive := p.established()
	p.must(active.Disconnect())
	p.must(passive.Disconnect())
	p.expect(time.Hour, "DREQ server:DISCONNECTED DREQ client:DISCONNECTED DREP DREP client:TIMEWAIT_EXIT server:TIMEWAIT_EXIT")
}

func TestDisconnectWaitsForTheRTU(t *testing.T) {
	p := newPair(t)
	active, passive := p.accepted()
	p.must(passive.Disconnect())
	p.expect(0, "")
	p.must(active.Establish())
	p.expect(0, "RTU server:ESTABLISHED DREQ client:DISCONNECTED")
}

func TestUnansweredDisconnectStillEnds(t *testing.T) {
	p := newPair(t)
	active, _ := p.established()
	p.lose(wire.CMDReq, 99)
	p.must(active.Disconnect())
	p.expect(time.Hour, strings.Repeat("(DREQ) ", 16)+"client:DISCONNECTED client:TIMEWAIT_EXIT")
	if err := p.events[Disconnected].Err; !errors.Is(err, syscall.ETIMEDOUT) {
		t.Error(err)
	}
}

func TestOnlyThePeerCanEndAConnection(t *testing.T) {
	p := newPair(t)
	active, _ := p.established()
	p.lose(wire.CMDReq, 1)
	active.Close()
	p.expect(0, "(DREQ)")
	dreq := p.last(wire.CMDReq)
	stranger := *dreq
	stranger.Src = netip.MustParseAddr("198.18.0.9")
	p.server.Receive(&stranger)
	p.server.Receive(altered(dreq, func(m *wire.CMMessage) { m.QPN++ }))
	p.server.Receive(altered(dreq, func(m *wire.CMMessage) { m.Kind, m.LocalID = wire.CMRej, 1 }))
	p.expect(0, "DREP") // to the stranger, for whom there is no such connection
	p.expect(retry, "DREQ server:DISCONNECTED")
}

func TestCloseTellsThePeerAtEveryStage(t *testing.T) {
	for _, c := range []struct {
		stage           func(*pair) (*ID, *ID)
		active, passive string
	}{
		{(*pair).requested, "REJ4 server:REJECTED", "REJ28 client:REJECTED"},
		{(*pair).accepted, "REJ28 server:REJECTED", "REJ28 client:REJECTED"},
		{(*pair).established, "DREQ server:DISCONNECTED", "DREQ client:DISCONNECTED"},
	} {
		for i, want := range []string{c.active, c.passive} {
			p := newPair(t)
			var ids [2]*ID
			ids[0], ids[1] = c.stage(p)
			ids[i].Close()
			p.expect(0, want)
			ids[1-i].Close()
			p.events[ConnectRequest].Listener.Close()
			p.expectEmpty()
		}
	}
}

func TestBacklog(t *testing.T) {
	p := newPair(t)
	l := p.listen(wire.RC, 1)
	_, first := p.requested()
	p.connect(wire.RC, Params{})
	p.expect(0, "REQ")
	first.Claim()
	p.expect(retry, "REQ REQ server:CONNECT_REQUEST MRA")
	l.Close()
	p.expect(0, "REJ28 client:REJECTED")
	p.must(first.Accept(p.params()))
}

func TestFloodOfRequestsIsBounded(t *testing.T) {
	for name, answer := range map[string]func(Event){
		"ignored":  func(Event) {},
		"rejected": func(e Event) { e.ID.Close() },
	} {
		p := newPair(t)
		p.requested()
		p.events[ConnectRequest].Listener.SetHandler(answer)
		req := p.last(wire.CMReq)
		for i := range uint32(3 * maxOrphans) {
			p.server.Receive(altered(req, func(m *wire.CMMessage) {
				m.LocalID, m.QPN = i, 1000+i
				m.Service += wire.ServiceID(i % 2)
			}))
			if name == "rejected" && i%64 == 0 {
				for p.server.Next(0, new(wire.Packet)) {
					continue
				}
			}
		}
		m := p.server
		if c := m.Counters(); c.IDs > 1+MaxBacklog || c.Exchanges > 1+maxOrphans || len(m.outbox) > maxReplies || len(m.byQP) > MaxBacklog {
			t.Errorf("%s: %+v, with %d packets waiting", name, c, len(m.outbox))
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	p := newPair(t)
	active, passive := p.requested()
	fresh := p.newID(p.client, wire.RC)
	_, _, early := active.QPAttr(roce.StateRTR)
	_, mixed := p.client.NewID(wire.PortSpaceUDP, wire.RC, nil)
	for want, err := range map[string]error{
		"cannot connect: the ID is not bound":           fresh.Connect(Params{}),
		"cannot disconnect: the ID is not bound":        fresh.Disconnect(),
		"cannot accept: the connection awaits the peer": active.Accept(Params{}),
		"cannot give the attributes for RTR":            early,
		"a REP carries at most 196":                     passive.Accept(Params{Private: make([]byte, 197)}),
		"a REJ carries at most 148":                     passive.Reject(0, make([]byte, 149)),
		"does not serve RC":                             mixed,
	} {
		if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want EINVAL and %q", err, want)
		}
	}
	p.must(passive.Accept(Params{Private: make([]byte, 196)}))
}

func TestManyGoodbyesLeaveNoFasterThanThePeerReads(t *testing.T) {
	const connections = 2*farewellBatch + 4
	dreqs := func(n int) string { return strings.Repeat("DREQ server:DISCONNECTED ", n) }
	for name, silent := range map[string]bool{"a peer that answers": false, "a silent peer": true} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			var ids []*ID
			for range connections {
				active, _ := p.established()
				ids = append(ids, active)
			}
			for _, id := range ids {
				id.Close()
			}
			if silent {
				p.lose(wire.CMDRep, 1)
				p.expect(farewellPatience-1, dreqs(farewellBatch)+"DREQ (DREP)")
				p.expect(1, dreqs(connections-farewellBatch))
			} else {
				p.expect(0, strings.Repeat(dreqs(farewellBatch)+"DREQ DREP ", 2)+dreqs(4))
			}
			if p.client.Sending() {
				t.Error("messages are still waiting")
			}
		})
	}
}
