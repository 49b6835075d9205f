package conformance

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A T is one run of a case. Its methods, and those of the objects that it makes,
// end the case at the first thing that is wrong. Call them from the case's own goroutine.
type T struct {
	ctx     context.Context
	target  *Target
	start   time.Duration
	allowed time.Duration // beyond the usual patience
	random  *rand.ChaCha8

	ladder  []string
	unread  [][]byte // read from the link, and not yet handed to a QP
	packets []recorded
	sendErr error        // the latest that the link gave
	groups  []netip.Addr // that the link has joined

	heard      bool // some packet came
	unanswered bool // a packet was given up on
	injected   bool // the peer has sent a packet to a QP
	refused    bool // the device has sent a NAK that ends a connection
	risky      bool // some devices break their QP in this case, although softrdma does not
	chose      bool // the case has a part that is optional
	concluded  bool // the case has passed its last check

	qps       []*QP
	exchanges []*Exchange
	marker    *QP
	regions   []*region
	arena     Buffer // what is left of the region that Buffer cuts from

	posted      []*Posted
	completions []verbs.Completion // not yet claimed
	events      []protocol.Event   // not yet claimed
	notices     []protocol.Notice  // not yet claimed
	notified    bool
}

// An ending is the panic that ends a case.
type ending struct {
	verdict Verdict
	message string
	err     error // the run cannot go on
}

// Failf ends the case as failed.
func (t *T) Failf(format string, args ...any) {
	panic(&ending{verdict: Fail, message: fmt.Sprintf(format, args...)})
}

// Skipf ends the case with no verdict, because the device or the link lacks something.
func (t *T) Skipf(format string, args ...any) {
	panic(&ending{verdict: Skip, message: fmt.Sprintf(format, args...)})
}

// Require fails the case unless ok is true.
func (t *T) Require(ok bool, format string, args ...any) {
	if !ok {
		t.Failf(format, args...)
	}
}

// Optional checks what is only one of the choices that a device has. If the check fails, the
// device has declined that choice and the case is skipped. Check what is required first.
func (t *T) Optional(check func()) {
	t.chose = true
	switch end := catch(check); end.verdict {
	case Pass:
	case Fail:
		t.Skipf("the device makes another permitted choice: %s", end.message)
	default:
		panic(end)
	}
}

func (t *T) abort(err error) {
	if t.ctx.Err() != nil {
		err = t.ctx.Err()
	}
	panic(&ending{err: err})
}

// Device describes the device under test.
func (t *T) Device() verbs.DeviceInfo {
	i := &t.target.info
	return verbs.DeviceInfo{
		Name: i.Name, Addrs: slices.Clone(i.Addrs), MTU: i.MTU,
		MaxQPs: i.MaxQPs, MaxQueueDepth: i.MaxQueueDepth, MaxCQSize: i.MaxCQSize, MaxSpans: i.MaxSpans, MaxReadDepth: i.MaxReadDepth,
		HasFlush: t.has(protocol.CanFlush), HasAtomicWrite: t.has(protocol.CanAtomicWrite), HasAtomics: t.has(protocol.CanAtomic),
	}
}

// MTU returns the path MTU of a QP whose [Setup] is left alone: [MTU], unless the device has a fixed one.
func (t *T) MTU() int {
	if s := t.target.static; s != nil && s.MTU == 0 {
		t.Skipf("the QP's path MTU is not known: give it with --mtu")
	}
	return t.target.pathMTU()
}

// Link describes the peer's link.
func (t *T) Link() wire.LinkInfo { return t.target.link.Info() }

// Data returns n bytes that differ from all others of the case, and are the same in each run.
func (t *T) Data(n int) []byte {
	b := make([]byte, n)
	_, _ = t.random.Read(b) // it never fails
	return b
}

// Word returns a number as the device's host keeps it in memory, which is how atomics see it.
func (t *T) Word(value uint64) []byte {
	if t.target.info.BigEndian {
		return binary.BigEndian.AppendUint64(nil, value)
	}
	return binary.LittleEndian.AppendUint64(nil, value)
}

// call has the agent do something, and ends the case if it cannot.
func (t *T) call(c protocol.Call) *protocol.Reply {
	reply := t.try(&c)
	switch {
	case reply.Unsupported:
		t.Skipf("%s", cmp.Or(reply.Error, "the agent does not support the call "+string(c.Verb)))
	case reply.Error != "":
		t.Failf("the call %s failed: %s", c.Verb, reply.Error)
	}
	return reply
}

// try keeps reading the link while the agent works, because a device may want
// an answer to ARP before it lets a QP connect.
func (t *T) try(c *protocol.Call) *protocol.Reply {
	var reply *protocol.Reply
	var err error
	if target := t.target; target.clock != nil {
		reply, err = target.agent.Call(t.ctx, c)
	} else {
		done := make(chan struct{})
		go func() {
			reply, err = target.agent.Call(t.ctx, c)
			close(done)
			target.link.Wake()
		}()
		defer func() { <-done }()
		for !closed(done) {
			t.read(time.Second)
		}
	}
	switch {
	case err != nil && t.target.static != nil:
		t.abort(err)
	case err != nil:
		t.abort(fmt.Errorf("lost the agent: %w", err))
	case reply == nil:
		t.abort(fmt.Errorf("the agent gave no reply to the call %s", c.Verb))
	}
	t.target.lastCall = time.Now()
	if t.target.hasClock() {
		t.setClock(time.Duration(reply.Time))
	}
	return reply
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
