package systemtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A route is a path MTU and an address family, which is an index into a device's addresses.
type route struct{ mtu, family int }

var routes = []route{{256, 0}, {1024, 1}, {4096, 0}}

func (r route) String() string { return fmt.Sprintf("mtu%d_ipv%d", r.mtu, 4+2*r.family) }

// sizes lie on both sides of each boundary, and need every number of pad bytes.
// At the smallest MTU the largest has more packets than rxe lets go unacknowledged.
func (r route) sizes() []int {
	mtu := r.mtu
	return []int{0, 1, 3*mtu + 2, 2, 3, 4, 63, 64, mtu - 1, mtu, mtu + 1, 2*mtu - 3, 2 * mtu, 40_003}
}

// untilWrap puts the wrap of the PSNs inside the third message.
const untilWrap = 4

func TestPairing(t *testing.T) {
	c := newCouple(t)
	t.Run("lossless", func(t *testing.T) {
		c.eachWay(t, func(t *testing.T, from, to *verbs.Device) {
			for _, transport := range everywhere {
				t.Run(transport.String(), func(t *testing.T) { c.everyOperation(t, from, to, transport, 0) })
			}
			t.Run("multicast", func(t *testing.T) { multicast(t, from, to) })
			t.Run("cm", func(t *testing.T) { connections(t, from, to) })
		})
	})
	if testenv.Device() != "" { // the engine is then on a TAP
		t.Run("runs", c.runs)
	}
	t.Run("lossy", func(t *testing.T) {
		c.eachWay(t, func(t *testing.T, from, to *verbs.Device) {
			t.Run("RC", func(t *testing.T) { c.everyOperation(t, from, to, verbs.RC, 4) })
			t.Run("UC_send", func(t *testing.T) { c.wholeOrNothing(t, from, to, verbs.UC, false) })
			t.Run("UC_write", func(t *testing.T) { c.wholeOrNothing(t, from, to, verbs.UC, true) })
			t.Run("UD_send", func(t *testing.T) { c.wholeOrNothing(t, from, to, verbs.UD, false) })
			t.Run("stream", func(t *testing.T) { c.echo(t, from, to) })
		})
	})
	// Loss is no excuse for a packet that the engine finds wrong.
	counters := try(c.engine.Counters())(t)
	for _, cause := range []string{"malformed", "bad-icrc", "bad-pkey", "bad-qkey", "bad-response", "ghost-response", "invalid-request"} {
		if n := counters.Drops[cause]; n > 0 {
			t.Errorf("the engine dropped %d packets as %s", n, cause)
		}
	}
	t.Logf("the engine's counters: %+v", counters)
}

func (c couple) everyOperation(t *testing.T, from, to *verbs.Device, transport wire.Transport, percentLost int) {
	for _, op := range operations {
		if !slices.Contains(op.transports, transport) {
			continue
		}
		t.Run(op.name, func(t *testing.T) {
			if op.has != nil && (!op.has(from.Info()) || !op.has(to.Info())) {
				t.Skip("the system's device or its libibverbs lacks the operation")
			}
			for _, r := range routes {
				t.Run(r.String(), func(t *testing.T) {
					if percentLost > 0 {
						c.lose(t, percentLost)
					}
					op.run(newPlan(t, from, to, transport, r), r)
				})
			}
		})
	}
}

func newPlan(t *testing.T, from, to *verbs.Device, transport wire.Transport, r route) *plan {
	p := &plan{from: newEnd(t, from, transport, r.family), to: newEnd(t, to, transport, r.family)}
	p.from.join(p.to, r.mtu, untilWrap)
	p.to.join(p.from, r.mtu, untilWrap)
	return p
}

func (op *operation) run(p *plan, r route) {
	const gap = verbs.GRHLen + 13 // of bytes that must not change, and that leave nothing aligned
	limit := cmp.Or(op.maxSize, regionSize)
	if p.from.ah != nil {
		limit = min(limit, r.mtu)
	}
	at := gap
	for _, size := range r.sizes() {
		if size <= limit {
			op.add(p, message{near: at + 5, far: at, size: size})
			at += size + gap
		}
	}
	p.carryOut()
}

// wholeOrNothing sends on an unreliable transport under loss. Each message that arrives must be whole, and in its turn.
func (c couple) wholeOrNothing(t *testing.T, from, to *verbs.Device, transport wire.Transport, write bool) {
	const messages, room = 100, 600
	p := newPlan(t, from, to, transport, routes[0])
	size := func(i int) int { return 1 + i*37%(room-verbs.GRHLen) }
	target := func(i int) int { return (messages + 1 + i) * room }
	for i := range messages + 1 {
		try(p.to.qp.PostRecv(verbs.Recv(p.to.mr.Slice(i*room, (i+1)*room)).WithID(uint64(i * room))))(t)
		if span := p.from.mr.Slice(i, i+size(i)); write {
			p.post(verbs.Write(span, p.to.mr.Remote(target(i))).WithImm(uint32(i)))
		} else {
			p.post(verbs.Send(span).WithImm(uint32(i)))
		}
	}
	c.lose(t, 15)
	p.from.send(p.to, p.requests[:messages]...)

	arrived, ctx := 0, patient(t)
	for last := -1; last < messages; arrived++ {
		done, found := p.to.soon(ctx)
		for ; !found; done, found = p.to.soon(ctx) {
			p.from.send(p.to, p.requests[messages]) // the last, until it gets through
		}
		i, at, n := int(done.Imm), int(done.ID), done.Len
		if done.Op == verbs.OpRecvWrite {
			at = target(i)
		} else if transport == verbs.UD {
			at, n = at+verbs.GRHLen, n-verbs.GRHLen
		}
		if i <= last || n != size(i) || !bytes.Equal(p.to.bytes(at, n), p.from.want[i:][:n]) {
			t.Fatalf("after message %d came %+v, which is not message %d whole", last, done, i)
		}
		last = i
	}
	if arrived < messages/4 || arrived > messages {
		t.Errorf("%d of %d messages arrived under loss", arrived, messages+1)
	}
}

// soon returns the next receive, unless that is a while in coming.
func (e *end) soon(ctx context.Context) (verbs.Completion, bool) {
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	done, err := e.recvCQ.Next(brief)
	if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
		ok(e.t, err)
	}
	return done, err == nil
}
