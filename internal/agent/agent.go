// Package agent is the application's side of a device under test. It carries out the
// calls of the agent protocol through package verbs, and takes that protocol over TCP.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
)

// Limits on what one case may ask for.
const (
	MaxRegion  = 1 << 20 // bytes
	MaxObjects = 256
	QueueDepth = 64
)

// An Agent holds the objects of one case at a time. It is not safe for concurrent use.
type Agent struct {
	device *verbs.Device
	info   protocol.Info

	objects        []io.Closer // a handle is an index plus 1
	pd             *verbs.PD
	sendCQ, recvCQ *verbs.CQ
	armed          bool
}

// New returns an agent for a device, which it never closes.
func New(device *verbs.Device) *Agent { return &Agent{device: device, info: describe(device)} }

// Info describes the device.
func (a *Agent) Info() protocol.Info { return a.info }

// Call carries out a call. It never blocks. What goes wrong is in the reply, so the error is always nil.
func (a *Agent) Call(_ context.Context, c *protocol.Call) (*protocol.Reply, error) {
	r := new(protocol.Reply)
	if err := a.do(c, r); err != nil {
		return &protocol.Reply{Error: err.Error(), Unsupported: errors.Is(err, errors.ErrUnsupported)}, nil
	}
	return r, nil
}

// Close closes every object, newest first. A window can be older than the
// region that it is bound to, so what is busy gets a second try.
func (a *Agent) Close() error {
	var errs []error
	for range 2 {
		errs = nil
		for _, object := range slices.Backward(a.objects) {
			errs = append(errs, object.Close())
		}
		if errors.Join(errs...) == nil {
			break
		}
	}
	*a = Agent{device: a.device, info: a.info}
	return errors.Join(errs...)
}

var handlers = map[protocol.Verb]func(*Agent, *protocol.Call, *protocol.Reply) error{
	protocol.VerbPoll:      (*Agent).poll,
	protocol.VerbClose:     on((*Agent).close),
	protocol.VerbRegister:  (*Agent).register,
	protocol.VerbLoad:      on((*Agent).load),
	protocol.VerbStore:     on((*Agent).store),
	protocol.VerbAllocMW:   (*Agent).allocMW,
	protocol.VerbCreateCQ:  (*Agent).createCQ,
	protocol.VerbCreateSRQ: (*Agent).createSRQ,
	protocol.VerbSetLimit:  on((*Agent).setLimit),
	protocol.VerbCreateQP:  (*Agent).createQP,
	protocol.VerbModify:    on((*Agent).modify),
	protocol.VerbQuery:     on((*Agent).query),
	protocol.VerbAttach:    on((*Agent).attach),
	protocol.VerbDetach:    on((*Agent).detach),
	protocol.VerbPostSend:  on((*Agent).postSend),
	protocol.VerbPostRecv:  on((*Agent).postRecv),
	protocol.VerbArm:       (*Agent).arm,
	protocol.VerbListen:    (*Agent).listen,
	protocol.VerbDial:      (*Agent).dial,
	protocol.VerbReject:    on((*Agent).reject),
	protocol.VerbMessage:   on((*Agent).message),
}

// missing is the error for a call without the member that describes it.
func missing(member string) error { return fmt.Errorf("the call lacks its %q", member) }

// on makes a handler of a method that takes the call's object.
func on[T io.Closer](method func(*Agent, T, *protocol.Call, *protocol.Reply) error) func(*Agent, *protocol.Call, *protocol.Reply) error {
	return func(a *Agent, c *protocol.Call, r *protocol.Reply) error {
		object, err := find[T](a, c.Object)
		if err != nil {
			return err
		}
		return method(a, object, c, r)
	}
}

func find[T io.Closer](a *Agent, h protocol.Handle) (object T, err error) {
	ok := h > 0 && int(h) <= len(a.objects)
	if ok {
		object, ok = a.objects[h-1].(T)
	}
	if !ok {
		err = fmt.Errorf("this case has no such object as %d", h)
	}
	return object, err
}

func (a *Agent) do(c *protocol.Call, r *protocol.Reply) error {
	handler := handlers[c.Verb]
	switch {
	case c.Verb == protocol.VerbReset:
		return a.Close()
	case handler == nil:
		return fmt.Errorf("the agent has no call %q: %w", c.Verb, errors.ErrUnsupported)
	case len(a.objects) > MaxObjects:
		return fmt.Errorf("a case may make at most %d objects", MaxObjects)
	case a.recvCQ == nil:
		if err := a.begin(); err != nil {
			return err
		}
	}
	return handler(a, c, r)
}

// begin makes what every case needs.
func (a *Agent) begin() (err error) {
	if a.pd, err = a.device.AllocPD(); err != nil {
		return err
	}
	a.keep(a.pd)
	for _, cq := range []**verbs.CQ{&a.sendCQ, &a.recvCQ} {
		if *cq, err = a.device.CreateCQ(4 * QueueDepth); err != nil {
			return err
		}
		a.keep(*cq)
	}
	return nil
}

func (a *Agent) keep(object io.Closer) protocol.Handle {
	a.objects = append(a.objects, object)
	return protocol.Handle(len(a.objects))
}

func (a *Agent) handleOf(object io.Closer) protocol.Handle {
	return protocol.Handle(slices.Index(a.objects, object) + 1)
}

func (*Agent) close(object io.Closer, _ *protocol.Call, _ *protocol.Reply) error {
	return object.Close()
}
