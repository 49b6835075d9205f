package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// held returns a static target for a softrdma QP, with its description as changed.
func held(t *testing.T, faults []string, length uint64, change func(*StaticQP)) *Target {
	t.Helper()
	return heldBehind(t, func(peer wire.Link) wire.Link { return peer }, faults, length, change)
}

func heldBehind(t *testing.T, wrap func(wire.Link) wire.Link, faults []string, length uint64, change func(*StaticQP)) *Target {
	t.Helper()
	own, peer, err := emulate(&verbs.Options{Faults: faults})
	if err != nil {
		t.Fatal(err)
	}
	qp := StaticQP{Addr: own.Info().Addrs[0], PSN: 0xffffc0, RemoteQPN: 9, Length: length, MTU: 1024, ReadDepth: 4}
	if err := qp.hold(own.Device, peer.Info().Addrs[0]); err != nil {
		t.Fatal(err)
	}
	qp.MTU = 0
	change(&qp)
	target, err := Static(qp, wrap(peer))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { target.Close(); own.Close() })
	return target
}

func noReset(qp *StaticQP) { qp.Reset = nil }

func TestStatic(t *testing.T) {
	for name, c := range map[string]struct {
		faults []string
		length uint64
		change func(*StaticQP)
		passes int
	}{
		"with no reset":         {nil, 1 << 20, noReset, 60},
		"with a reset":          {nil, 1 << 20, func(*StaticQP) {}, 110},
		"with a short region":   {nil, 4099, func(*StaticQP) {}, 60},
		"after an earlier run":  {nil, 1 << 16, func(qp *StaticQP) { qp.Reset, qp.PSN = nil, qp.PSN-500 }, 60},
		"that ignores any READ": {[]string{"drop,dir=in,op=read"}, 1 << 16, func(qp *StaticQP) { qp.Reset, qp.MTU = nil, 1024 }, 40},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			noneFail(t, run(t, held(t, c.faults, c.length, c.change), nil, Cases()...), c.passes)
		})
	}
}

// A plainResponder is the peer's link to a device that treats a duplicate WRITE in a plainer way than
// softrdma: it acknowledges the duplicate under its own PSN or, if silent, not at all.
type plainResponder struct {
	wire.Link
	silent bool
	next   wire.PSN  // after the latest that the device has answered
	echo   *wire.PSN // of the latest request that asked for an ACK, if that was a duplicate
}

func (l *plainResponder) Send(packets [][]byte) error {
	return l.Link.Send(slices.DeleteFunc(packets, func(b []byte) bool {
		var p wire.Packet
		duplicate := p.Decode(b) == nil && p.Opcode.Has(wire.IsWrite) && p.PSN.Sub(l.next) < 0
		if p.AckReq {
			l.echo = nil
		}
		if duplicate && p.AckReq {
			l.echo = &p.PSN
		}
		return duplicate && l.silent
	}))
}

func (l *plainResponder) Receive(packets [][]byte) (int, error) {
	n, err := l.Link.Receive(packets)
	for i, b := range packets[:n] {
		var p wire.Packet
		switch {
		case p.Decode(b) != nil || !p.AETH.Syndrome.IsAck():
		case p.PSN.Sub(l.next) >= 0:
			l.next = p.PSN.Add(1)
		case p.Opcode == wire.RCAck && l.echo != nil:
			p.PSN = *l.echo
			packets[i] = p.Append(nil)
		}
	}
	return n, err
}

func TestStaticFindsThePSNOfADeviceThatEchoesDuplicates(t *testing.T) {
	echo := func(peer wire.Link) wire.Link { return &plainResponder{Link: peer, next: 0xffffc0} }
	target := heldBehind(t, echo, nil, 1<<16, func(qp *StaticQP) { qp.Reset, qp.PSN = nil, qp.PSN-500 })
	noneFail(t, run(t, target, nil, Cases()...), 60)
}

// The cases that concern the flaw fail, and the run goes on with the others.
func TestStaticOutlastsAFlawedDevice(t *testing.T) {
	for name, c := range map[string]struct {
		faults   []string
		silent   bool
		concerns string
	}{
		"that sends no NAK":       {[]string{"drop,op=nak"}, false, "NAK"},
		"that ignores duplicates": {nil, true, "saw nothing"},
		"that lacks both":         {[]string{"drop,op=nak"}, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flawed := func(peer wire.Link) wire.Link { return &plainResponder{Link: peer, silent: c.silent, next: 0xffffc0} }
			report := run(t, heldBehind(t, flawed, c.faults, 1<<16, noReset), nil, Cases()...)
			for _, r := range report.Cases {
				if r.Verdict == Fail && (!strings.Contains(r.Message, c.concerns) || strings.Contains(r.Message, "between the cases")) {
					t.Error(r)
				}
			}
			if report.Count(Fail) < 3 || report.Count(Pass) < 40 {
				t.Errorf("%d passed and %d failed", report.Count(Pass), report.Count(Fail))
			}
		})
	}
}

func TestStaticChecksMemoryByRead(t *testing.T) {
	stray := Case{Name: "stray", Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Write(0, t.Buffer(8).Remote().Add(8), t.Data(1)))
		qp.Expect(Ack(0))
	}}
	report := run(t, held(t, nil, 4096, noReset), nil, stray, matching("^responder/write/only$")[0])
	if r := report.Cases; r[0].Verdict != Fail || !strings.Contains(r[0].Message, "expected memory to hold") || r[1].Verdict != Pass {
		t.Errorf("got %v", r)
	}
}

func TestStaticSaysWhatIsWrongWithItsQP(t *testing.T) {
	for want, change := range map[string]func(*StaticQP){
		"does not answer a WRITE": func(qp *StaticQP) { qp.QPN++ },
		"check the key":           func(qp *StaticQP) { qp.Region.Key++ },
	} {
		report, err := held(t, nil, 4096, change).Run(t.Context(), Cases(), nil)
		if err == nil || !strings.Contains(err.Error(), want) || len(report.Cases) > 0 {
			t.Errorf("want %q, got %v after %d cases", want, err, len(report.Cases))
		}
	}
	options := &Options{Without: []protocol.Ability{protocol.CanServeRead}}
	if r := run(t, held(t, nil, 4096, noReset), options, matching("^responder/write/segments$")...).Cases[0]; !strings.Contains(r.Message, "--mtu") {
		t.Errorf("with no READ and no MTU, got %v", r)
	}
}
