package roce_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// transcript returns the headers and length of each packet that a side sends for two long messages, of which one packet is lost.
func transcript(t *testing.T, op roce.RequestOp, mtu, window int, spans func(*side) []roce.Span) (headers [][]byte, sent roce.Counters) {
	addrA, addrB := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	config := roce.Config{Link: wire.LinkInfo{MTU: 4200, Window: window}}
	a, b := newSideWith(t, addrA, config), newSideWith(t, addrB, config)
	a.tune = func(attr *roce.QPAttr) { attr.MTU, attr.SendPSN, attr.RecvPSN = mtu, wire.MaxPSN-20, wire.MaxPSN-20 }
	b.tune = a.tune
	a.connect(b, addrB)
	b.connect(a, addrA)
	for range 2 {
		b.receives = append(b.receives, roce.RecvRequest{Spans: b.span(0, 1<<20)})
		ok(t, a.qp.PostSend(&roce.SendRequest{Op: op, Spans: spans(a), RemoteKey: b.mr.Key()}))
	}
	for now := time.Duration(0); now != wire.Never; now = max(now, min(a.device.Deadline(), b.device.Deadline())) {
		for _, packet := range a.device.Transmit(now) {
			if headers = append(headers, fmt.Appendf(slices.Clone(packet[:40]), " %d", len(packet))); len(headers) != 25 {
				b.device.Receive(now, packet, roce.Intact)
			}
		}
		b.device.Commit()
		b.stepTo(a, now)
	}
	a.ended(roce.Success, roce.Success)
	return headers, a.qp.Counters()
}

// A request with two spans has each of its packets built by itself.
func TestCopiedHeadersAreThoseThatWouldBeBuilt(t *testing.T) {
	const half, length = 128 << 10, 300_001
	for _, op := range []roce.RequestOp{roce.RequestWrite, roce.RequestSend} {
		for _, mtu := range []int{256, 1024, 4096} {
			for _, window := range []int{20_000, 150_000, 1 << 20} {
				copied, counted := transcript(t, op, mtu, window, func(s *side) []roce.Span { return s.span(0, length) })
				built, want := transcript(t, op, mtu, window, func(s *side) []roce.Span { return append(s.span(0, half), s.span(half, length-half)...) })
				if !slices.EqualFunc(copied, built, bytes.Equal) || counted != want || want.Get(roce.Retransmitted) == 0 {
					t.Errorf("%v at MTU %d in a window of %d: the %d packets and %v differ from the %d and %v", op, mtu, window, len(copied), counted, len(built), want)
				}
			}
		}
	}
}

func TestMemoryThatFailsAmongMiddlePacketsStopsAtThatPacket(t *testing.T) {
	const good = 7 * 4096
	a, b := newPair(t)
	b.badFrom = good
	a.post(roce.RequestRead, b, 0, 64<<10)
	run(a, b)
	if a.ended(roce.RemoteAccessError); a.written != good {
		t.Errorf("a READ brought %d bytes, want %d", a.written, good)
	}
	a, b = newPair(t)
	a.badFrom = good
	a.post(roce.RequestWrite, b, 0, 64<<10)
	run(a, b)
	if a.ended(roce.LocalProtectionError); b.written != good {
		t.Errorf("a WRITE brought %d bytes, want %d", b.written, good)
	}
}
