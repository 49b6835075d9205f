package conformance

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A T is one run of a case. Its methods, and those of the objects that it makes,
// end the case at the first thing that is wrong. Call them from the case's own goroutine.
type T struct {
	ctx      context.Context
	target   *Target
	start    time.Duration
	patience time.Duration
	random   *rand.ChaCha8

	ladder  []string
	packets []recorded
	sendErr error        // the latest that the link gave
	groups  []netip.Addr // that the link has joined

	heard      bool // some packet came
	unanswered bool // a marker was given up on

	qps       []*QP
	exchanges []*Exchange
	marker    *QP
	regions   []*region
	arena     Buffer // what is left of the region that Buffer cuts from

	posted      []*Posted
	completions []verbs.Completion // not yet claimed
	events      []agent.Event      // not yet claimed
	notices     []agent.Notice     // not yet claimed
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

func (t *T) abort(err error) {
	if t.ctx.Err() != nil {
		err = t.ctx.Err()
	}
	panic(&ending{err: err})
}

// Device describes the device under test.
func (t *T) Device() verbs.DeviceInfo { return t.target.info.Device }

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
func (t *T) call(c agent.Call) *agent.Reply {
	reply := t.try(&c)
	t.checkReply(c.Verb, reply)
	return reply
}

func (t *T) checkReply(verb agent.Verb, reply *agent.Reply) {
	switch {
	case reply.Unsupported:
		t.Skipf("%s", reply.Error)
	case reply.Error != "":
		t.Failf("the call %s failed: %s", verb, reply.Error)
	}
}

// try keeps reading the link while the agent works, because a device may want
// an answer to ARP before it lets a QP connect.
func (t *T) try(c *agent.Call) *agent.Reply {
	var reply *agent.Reply
	var err error
	if target := t.target; target.clock != nil {
		reply, err = target.agent.Call(c)
	} else {
		done := make(chan struct{})
		go func() {
			reply, err = target.agent.Call(c)
			close(done)
			target.link.Wake()
		}()
		defer func() { <-done }()
		for !closed(done) {
			t.listen(time.Second)
		}
	}
	if err != nil {
		t.abort(fmt.Errorf("lost the agent: %w", err))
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
