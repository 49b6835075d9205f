package roce_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// These tests cover what package verbs cannot reach: memory that fails, and messages too large to hold.

// A side is a device with one QP. Its memory stores nothing: a byte read is a
// function of its address, and a byte written is checked against the same.
type side struct {
	t           *testing.T
	device      *roce.Device
	pd          *roce.PD
	qp          *roce.QP
	mr          *roce.MR
	badFrom     uint64 // memory fails from here on
	written     uint64
	receives    []roce.RecvRequest
	completions []roce.Completion
	events      []roce.EventKind
	explained   []string
	lenient     bool               // of its next QP
	tune        func(*roce.QPAttr) // changes the attributes with which it connects
}

func (s *side) Read(segments []roce.Segment) int {
	for i, seg := range segments {
		if seg.Addr+uint64(len(seg.Data)) > s.badFrom {
			return i
		}
		seg.Data[0] = byte(seg.Addr >> 12)
	}
	return len(segments)
}

func (s *side) Write(segments []roce.Segment) int {
	for i, seg := range segments {
		if seg.Addr+uint64(len(seg.Data)) > s.badFrom {
			return i
		}
		if seg.Data[0] != byte(seg.Addr>>12) {
			s.t.Fatalf("the wrong bytes were written at %#x", seg.Addr)
		}
		s.written += uint64(len(seg.Data))
	}
	return len(segments)
}

func (s *side) Len() int { return len(s.receives) }

func (s *side) Take(r *roce.RecvRequest) bool {
	if len(s.receives) == 0 {
		return false
	}
	*r, s.receives = s.receives[0], s.receives[1:]
	return true
}

func (s *side) Push(c *roce.Completion) bool { s.completions = append(s.completions, *c); return true }
func (s *side) Publish()                     {}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const everything = roce.LocalWrite | roce.RemoteWrite | roce.RemoteRead | roce.RemoteAtomic

func newSide(t *testing.T, addr netip.Addr) *side {
	return newSideWith(t, addr, roce.Config{Link: wire.LinkInfo{MTU: 4200}})
}

func newSideWith(t *testing.T, addr netip.Addr, config roce.Config) *side {
	s := &side{t: t, badFrom: 1 << 40}
	var err error
	config.Link.Addrs, config.Random = []netip.Addr{addr}, rand.New(rand.NewPCG(1, uint64(addr.As4()[3]))).Uint64
	s.device, err = roce.NewDevice(config)
	ok(t, err)
	s.pd = s.device.AllocPD()
	s.mr, err = s.pd.Register(roce.Region{Memory: s, Length: 1 << 40, Access: everything})
	ok(t, err)
	s.newQP()
	return s
}

// newQP makes another QP the side's own.
func (s *side) newQP() {
	config := roce.QPConfig{
		SendDepth: 8, SendSpans: 2, SignalAll: true, SendSink: s, RecvSink: s, Receives: s,
		OnEvent: func(e roce.EventKind) { s.events = append(s.events, e) },
		Explain: func(text string) { s.explained = append(s.explained, text) },
	}
	inside.Of(&config).Lenient = s.lenient
	var err error
	s.qp, err = s.pd.CreateQP(config)
	ok(s.t, err)
}

func (s *side) connect(peer *side, addr netip.Addr) { s.connectWith(peer, addr, 2) }

func (s *side) connectWith(peer *side, addr netip.Addr, retries uint8) {
	a := roce.QPAttr{
		State: roce.StateInit, Port: 1, Access: everything, Path: roce.Path{Dst: addr}, MTU: 4096, DestQPN: peer.qp.Number(),
		Timeout: 14, RetryCount: retries, RNRRetry: 7, ReadDepth: 4, PeerReadDepth: 4,
	}
	if s.tune != nil {
		s.tune(&a)
	}
	for _, mask := range []roce.AttrMask{
		roce.AttrPort | roce.AttrPKeyIndex | roce.AttrAccess,
		roce.AttrPath | roce.AttrMTU | roce.AttrDestQPN | roce.AttrRecvPSN | roce.AttrPeerReadDepth | roce.AttrMinRNRTimer,
		roce.AttrSendPSN | roce.AttrTimeout | roce.AttrRetryCount | roce.AttrRNRRetry | roce.AttrReadDepth,
	} {
		ok(s.t, s.qp.Modify(a, mask|roce.AttrState))
		a.State++
	}
}

func newPair(t *testing.T) (a, b *side) {
	addrA, addrB := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	a, b = newSide(t, addrA), newSide(t, addrB)
	a.connect(b, addrB)
	b.connect(a, addrA)
	return a, b
}

func (s *side) span(addr uint64, length uint32) []roce.Span {
	return []roce.Span{{Addr: addr, Length: length, Key: s.mr.Key()}}
}

// post posts a request that uses the same addresses at both ends.
func (s *side) post(op roce.RequestOp, peer *side, addr uint64, length uint32) {
	ok(s.t, s.qp.PostSend(&roce.SendRequest{Op: op, Spans: s.span(addr, length), RemoteAddr: addr, RemoteKey: peer.mr.Key()}))
}

func (s *side) stepTo(peer *side, now time.Duration) {
	for _, packet := range s.device.Transmit(now) {
		peer.device.Receive(now, packet, roce.Intact)
	}
	peer.device.Commit()
}

// run jumps from deadline to deadline until there is none.
func run(a, b *side) {
	for now := time.Duration(0); now != wire.Never; now = max(now, min(a.device.Deadline(), b.device.Deadline())) {
		a.stepTo(b, now)
		b.stepTo(a, now)
	}
}

func (s *side) ended(want ...roce.Status) {
	s.t.Helper()
	var got []roce.Status
	for _, c := range s.completions {
		got = append(got, c.Status)
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the requests ended with %v, want %v", got, want)
	}
}
