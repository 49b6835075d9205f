package agent

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
)

// An Agent holds the objects of one case at a time. It is not safe for concurrent use.
type Agent struct {
	device *verbs.Device
	info   Info

	objects        []io.Closer // a handle is an index plus 1
	pd             *verbs.PD
	sendCQ, recvCQ *verbs.CQ
	armed          bool
}

// New returns an agent for a device, which it never closes.
func New(device *verbs.Device) *Agent { return &Agent{device: device, info: describe(device)} }

// Info describes the device.
func (a *Agent) Info() Info { return a.info }

// Call carries out a call. What goes wrong is in the reply, so the error is always nil.
func (a *Agent) Call(c *Call) (*Reply, error) {
	r := new(Reply)
	if err := a.do(c, r); err != nil {
		return &Reply{Error: err.Error(), Unsupported: errors.Is(err, errors.ErrUnsupported)}, nil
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

var handlers = map[Verb]func(*Agent, *Call, *Reply) error{
	Poll: (*Agent).poll, Arm: (*Agent).arm, Register: (*Agent).register, AllocMW: (*Agent).allocMW,
	CreateSRQ: (*Agent).createSRQ, CreateQP: (*Agent).createQP, PostRecv: on((*Agent).postRecv),
	Load: on((*Agent).load), Store: on((*Agent).store), SetLimit: on((*Agent).setLimit), Close: on((*Agent).close),
	Modify: on((*Agent).modify), Query: on((*Agent).query), Attach: on((*Agent).attach), PostSend: on((*Agent).postSend),
	Listen: (*Agent).listen, Dial: (*Agent).dial, Reject: on((*Agent).reject), Message: on((*Agent).message),
}

// on makes a handler of a method that takes the call's object.
func on[T io.Closer](method func(*Agent, T, *Call, *Reply) error) func(*Agent, *Call, *Reply) error {
	return func(a *Agent, c *Call, r *Reply) error {
		object, err := find[T](a, c.Object)
		if err != nil {
			return err
		}
		return method(a, object, c, r)
	}
}

func find[T io.Closer](a *Agent, h Handle) (object T, err error) {
	ok := h > 0 && int(h) <= len(a.objects)
	if ok {
		object, ok = a.objects[h-1].(T)
	}
	if !ok {
		err = fmt.Errorf("this case has no such object as %d", h)
	}
	return object, err
}

func (a *Agent) do(c *Call, r *Reply) error {
	handler := handlers[c.Verb]
	switch {
	case c.Verb == Reset:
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

func (a *Agent) keep(object io.Closer) Handle {
	a.objects = append(a.objects, object)
	return Handle(len(a.objects))
}

func (a *Agent) handleOf(object io.Closer) Handle { return Handle(slices.Index(a.objects, object) + 1) }

func (*Agent) close(object io.Closer, _ *Call, _ *Reply) error { return object.Close() }

func (a *Agent) arm(*Call, *Reply) error {
	a.armed = true
	return a.recvCQ.Arm(true)
}

func (a *Agent) poll(_ *Call, r *Reply) error {
	for _, object := range a.objects {
		if e, ok := object.(*endpoint); ok {
			e.poll(r)
		}
	}
	var done [QueueDepth]verbs.Completion
	for _, cq := range []*verbs.CQ{a.sendCQ, a.recvCQ} {
		n, err := cq.Poll(done[:])
		if err != nil {
			return err
		}
		r.Completions = append(r.Completions, done[:n]...)
	}
	if a.armed {
		r.Notified, _ = inside.Of(a.recvCQ).PollEvent() // the polls above would have failed too
	}
	for range QueueDepth {
		switch e, found, err := inside.Of(a.device).PollEvent(); {
		case !found:
			return err
		case e.QP != nil:
			r.Events = append(r.Events, Event{e.Kind, a.handleOf(e.QP)})
		case e.SRQ != nil:
			r.Events = append(r.Events, Event{e.Kind, a.handleOf(e.SRQ)})
		}
	}
	return nil
}
