// Package model says what an application may see of RDMA. It is told what was
// posted and what came back, and reports the first thing that the rules forbid.
//
// It knows nothing of packets, PSNs or timers, and imports nothing of the engine.
package model

import (
	"fmt"
	"slices"
)

// A Transport is a service type.
type Transport string

// The transports.
const (
	RC Transport = "RC"
	UC Transport = "UC"
	UD Transport = "UD"
)

// A Status says how a request ended. Any but these is a violation.
type Status string

// The statuses that can be justified.
const (
	Success         Status = "success"
	Flushed         Status = "flushed"
	TooLong         Status = "local length error"
	LocalProtection Status = "local protection error"
	LocalAccess     Status = "local access error"
	RemoteAccess    Status = "remote access error"
	RemoteInvalid   Status = "remote invalid request"
	RemoteOperation Status = "remote operation error"
	NoAnswer        Status = "retries exceeded"
	NoReceive       Status = "RNR retries exceeded"
)

// A Hazard is a set of things that faults may do.
type Hazard uint8

// The hazards. Plain loss is none: see [Model.Harm].
const (
	Duplication Hazard = 1 << iota
	Disorder
	Slowness // an answer may take longer than a timeout
	ForcedRNR
	ForcedAccessError
	ForcedFailure
)

// A Model follows one run. The zero value is ready for use.
type Model struct {
	err     error
	ends    []*End
	buffers []*Buffer
	claims  []claim
	hazards Hazard
	harms   int
}

// Err returns the first violation.
func (m *Model) Err() error { return m.err }

func (m *Model) failf(format string, args ...any) {
	if m.err == nil {
		m.err = fmt.Errorf(format, args...)
	}
}

// Allow says that faults of these kinds may occur from now on.
func (m *Model) Allow(h Hazard) { m.hazards |= h }

func (m *Model) allows(h Hazard) bool { return m.hazards&h != 0 }

// Harm counts one packet that a fault has touched.
func (m *Model) Harm() { m.harms++ }

// A claim is a failure that needs a cause. The cause may be reported just after it, on another queue.
type claim struct {
	end       *End
	what      string
	justified func() bool
	breaks    bool // the end is down afterwards
}

func (e *End) claim(what string, breaks bool, justified func() bool) {
	e.model.claims = append(e.model.claims, claim{e, what, justified, breaks})
}

// Reconcile is called when every completion and event so far has been reported. It
// demands a cause for each failure. Two failures cannot excuse each other,
// because an end counts as down only once its own failure has a cause.
func (m *Model) Reconcile() {
	for before := -1; len(m.claims) != before; {
		before = len(m.claims)
		m.claims = slices.DeleteFunc(m.claims, func(c claim) bool {
			ok := c.justified()
			c.end.down = c.end.down || ok && c.breaks
			return ok
		})
	}
	if len(m.claims) > 0 {
		m.claims[0].end.failf("nothing justifies %s", m.claims[0].what)
	}
}

// Finish makes the checks that need a run to be over, with every end flushed or gone.
func (m *Model) Finish() {
	m.Reconcile()
	for _, e := range m.ends {
		e.finish()
	}
	for _, b := range m.buffers {
		b.check()
	}
}
