package model

import "fmt"

// EndConfig describes one QP.
type EndConfig struct {
	Name      string
	Transport Transport
	Retries   int
	RNRLimit  bool // its RNR retries can run out
	Receives  *Queue
	// Exposed is the memory that its peer may use, in one span, and Initial what is put there.
	Exposed *Buffer
	Initial []byte
}

// An End is one QP, from its connection to its teardown.
type End struct {
	EndConfig
	model *Model
	peer  *End

	outstanding []*Request // posted, and not known to have ended
	incoming    []*delivery
	next        int  // the first of incoming after the latest to arrive
	grouped     bool // it hears a group, so its messages have several ways and no order
	target      target
	connection  connection

	halted bool // a request has failed, so none may succeed
	down   bool // it has a cause to be in the error state
	// What its peer has done that it must refuse.
	denies, objects bool
}

// NewEnd adds a QP.
func (m *Model) NewEnd(config EndConfig) *End {
	e := &End{EndConfig: config, model: m}
	e.Exposed.name = func() string { return e.Name + ", exposed memory" }
	e.target.start(e)
	m.ends = append(m.ends, e)
	return e
}

// Pair makes two ends each other's peer.
func Pair(a, b *End) { a.peer, b.peer = b, a }

func (e *End) failf(format string, args ...any) {
	e.model.failf("%s: %s", e.Name, fmt.Sprintf(format, args...))
}

// Down reports whether the end is known to be in the error state, or gone.
func (e *End) Down() bool { return e.down }

// Outstanding returns how many places of the send queue are in use.
func (e *End) Outstanding() int { return len(e.outstanding) }

// Break says that the application has moved the QP to the error state.
func (e *End) Break() { e.down = true }

// Resume says that the application has moved a QP of UC or UD back to RTS.
func (e *End) Resume() { e.halted = e.halted && e.Transport == RC }

// Destroy says that the QP has been closed or reset, after its completions were reported.
func (e *End) Destroy() {
	e.down = true
	e.RevokeExposed()
	for _, r := range e.outstanding {
		r.Buffer.retire()
	}
	e.outstanding = nil
	if q := e.Receives; !q.Shared {
		for _, r := range q.posted {
			r.Buffer.retire()
		}
		q.posted = nil
	}
}

// RevokeExposed says that the peer can no longer reach the end's memory.
func (e *End) RevokeExposed() {
	if !e.Exposed.revoked {
		e.target.check()
		e.Exposed.Revoke()
	}
}

// An Event is an asynchronous report that a QP has failed.
type Event string

// The events.
const (
	Fatal        Event = "a fatal event"
	AccessError  Event = "an access error event"
	RequestError Event = "an invalid request event"
)

// Raised reports an event.
func (e *End) Raised(event Event) {
	m := e.model
	e.claim(string(event), true, func() bool {
		switch event {
		case AccessError:
			return e.Transport == RC && (e.denies || e.Exposed.revoked || m.allows(ForcedAccessError))
		case RequestError:
			return e.objects
		}
		return m.allows(ForcedFailure)
	})
}

func (e *End) finish() {
	e.checkTold()
	if len(e.outstanding) > 0 {
		e.failf("%v never completed", e.outstanding[0])
	}
	if q := e.Receives; !q.Shared && len(q.posted) > 0 {
		e.failf("receive %d never completed", q.posted[0].ID)
	}
	for _, d := range e.incoming {
		if e.Transport == RC && d.succeeded && d.arrivals == 0 {
			e.failf("the peer's %v succeeded but never arrived", d.Request)
		}
	}
	e.RevokeExposed()
}
