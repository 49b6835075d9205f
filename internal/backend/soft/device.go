// Package soft is the back end made of software: the engine, with its queues in Go's memory.
package soft

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/engine/nic"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// An Engine is a [backend.Device] made of software. The NIC's lock guards it and all its objects.
type Engine struct {
	nic            *nic.NIC
	profile        *profile.Profile
	info           backend.Info
	pds, ahs, srqs int // how many are open
	events         ring.Ring[backend.Event]
	evented        wake.Signal
	cqs            map[*engineCQ]struct{}
	ids            engineIDs
	failed         atomic.Bool
	suspects       []*engineQP // watched QPs that may have entered ERR
	inspector      *inspector  // nil without the checker
}

// Open starts a device on a link.
func Open(link wire.Link, faults []string, seed uint64, recorder wire.Recorder, p *profile.Profile) (*Engine, error) {
	e := &Engine{profile: p, evented: wake.NewSignal(), cqs: make(map[*engineCQ]struct{})}
	model := p.Transport()
	if p.Name() == "" {
		model.ShortReceiveFails = true // the Go API promises the error, where stock programs get rxe's silent drop
	}
	n, err := nic.Open(link, nic.Config{
		Faults: faults, Seed: seed, Recorder: recorder, Model: model,
		OnEvent: e.raiseForDevice, AfterCommit: e.reviewSuspects,
	})
	if err != nil {
		return nil, err
	}
	e.nic = n
	e.info = backend.Info{
		Name: "softrdma", Addrs: n.Addrs(), MTU: wire.PathMTU(n.Link().MTU),
		MaxQPs: p.Int(profile.QPs), MaxQueueDepth: p.Int(profile.QueueDepth), MaxCQSize: p.Int(profile.CQSize),
		MaxSpans: p.Int(profile.Spans), MaxReadDepth: min(p.Int(profile.ReadDepth), p.Int(profile.PeerReadDepth)),
		HasFlush: p.Has(profile.Flush), HasAtomicWrite: p.Has(profile.AtomicWrite), HasAtomics: p.Has(profile.Atomics),
	}
	if p.Name() != "" {
		e.info.Name = p.DeviceName(0)
	}
	return e, nil
}

// An engineObject is what all of an engine's objects share.
type engineObject struct {
	engine *Engine
	closed bool
}

// lock takes the NIC's lock, unless the object is closed.
func (o *engineObject) lock() error {
	n := o.engine.nic
	if n.Lock(); o.closed || n.Closed() {
		n.Unlock()
		return backend.ErrClosed
	}
	if n.Killed() {
		n.Unlock()
		return backend.ErrKilled
	}
	return nil
}

func (o *engineObject) unlock() { o.engine.nic.Unlock() }

// do runs f with the lock, unless the object is closed.
func (o *engineObject) do(f func() error) error {
	if err := o.lock(); err != nil {
		return err
	}
	defer o.unlock()
	return f()
}

// close runs release with the lock, until that has once succeeded.
func (o *engineObject) close(release func() error) error {
	if o.lock() != nil {
		return nil
	}
	defer o.unlock()
	err := release()
	o.closed = err == nil
	return err
}

func (e *Engine) do(f func() error) error { return (&engineObject{engine: e}).do(f) }

// Info describes the device.
func (e *Engine) Info() backend.Info { return e.info }

// PortUp reports whether packets can pass.
func (e *Engine) PortUp() (up bool, err error) {
	err = e.do(func() error { up = e.nic.PortUp(); return nil })
	return up, err
}

// Counters returns the device's totals, also once it is closed.
func (e *Engine) Counters() (roce.Counters, error) {
	e.nic.Lock()
	defer e.nic.Unlock()
	return e.nic.Engine().Counters(), nil
}

// Random returns a random number.
func (e *Engine) Random() uint64 {
	e.nic.Lock()
	defer e.nic.Unlock()
	return e.nic.Random()
}

// SetFaults replaces the fault rules.
func (e *Engine) SetFaults(rules []string) error {
	return e.do(func() error { return e.nic.SetFaults(rules) })
}

// AddFault adds one fault rule.
func (e *Engine) AddFault(rule string) error {
	return e.do(func() error { return e.nic.AddFault(rule) })
}

// RemoveFault removes one fault rule.
func (e *Engine) RemoveFault(rule string) error {
	return e.do(func() error { return e.nic.RemoveFault(rule) })
}

// Idle and Sleep make an engine a [backend.Pacer].
func (e *Engine) Idle() { e.nic.Idle() }

// Sleep waits without keeping the device going.
func (e *Engine) Sleep(ctx context.Context, done <-chan struct{}) error {
	return e.nic.Sleep(ctx, done)
}

// FaultCounts says how often each rule has fired, also once the device is closed.
func (e *Engine) FaultCounts() []fault.Count {
	e.nic.Lock()
	defer e.nic.Unlock()
	return e.nic.FaultCounts()
}

func (e *Engine) raiseForDevice(kind roce.EventKind) {
	e.raise(backend.Event{Kind: kind})
	if kind == roce.EventDeviceFatal {
		e.failed.Store(true)
		e.failIDs()
		e.wakeAll()
	}
}

func (e *Engine) raise(event backend.Event) {
	if e.events.Len() == backend.MaxEvents {
		e.events.Take()
	}
	*e.events.Push() = event
	e.evented.Set()
}

// PollEvent takes an asynchronous event, if there is one.
func (e *Engine) PollEvent() (event backend.Event, found bool, err error) {
	err = e.do(func() error {
		if found = e.events.Len() > 0; found {
			event = e.events.Take()
		}
		if event.Kind == roce.EventDeviceFatal {
			event.Why = e.nic.Failure().Error()
		}
		return nil
	})
	if found || err != nil {
		e.evented.Set() // for another waiter
	}
	return event, found, err
}

// NextEvent waits for an asynchronous event.
func (e *Engine) NextEvent(ctx context.Context) (backend.Event, error) {
	for {
		if event, found, err := e.PollEvent(); found || err != nil {
			return event, err
		}
		if err := e.await(ctx, e.evented, func() bool { return e.events.Len() == 0 }); err != nil {
			return backend.Event{}, err
		}
	}
}

// Close stops the device and closes its link.
func (e *Engine) Close() error {
	_ = e.do(func() error { e.inspector.closing(); return nil }) // it may be closed already
	e.closeIDs()
	err := e.nic.Close()
	e.nic.Lock()
	defer e.nic.Unlock()
	e.wakeAll()
	return err
}

func (e *Engine) wakeAll() {
	e.evented.Set()
	for cq := range e.cqs {
		cq.wakeAll()
	}
}

// await waits for the signal of a queue, after which the caller looks at the queue again.
// Nothing more will come from a device that has failed, so there an empty queue is an error.
func (e *Engine) await(ctx context.Context, signal wake.Signal, empty func() bool) error {
	if !e.failed.Load() {
		return e.nic.Wait(ctx, signal)
	}
	signal.Set() // for another waiter
	return e.do(func() error {
		if !empty() {
			return nil
		}
		return cmp.Or(ctx.Err(), e.failure())
	})
}

// room refuses one more object, given how many there are. Without a profile, only memory limits their number.
func (e *Engine) room(limit profile.Figure, objects string, count int) error {
	if e.profile.Name() == "" {
		return nil
	}
	return e.profile.Room(limit, objects, count)
}
