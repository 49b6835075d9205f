package cm

import (
	"cmp"
	"context"
	"sync"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/wake"
	core "github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/verbs"
)

// A session is an ID of the connection manager, with what has been heard of it.
// The back end reports with its locks held, so mu is never held across a call to it.
type session struct {
	connector backend.Connector
	id        backend.CMID
	changed   wake.Signal // set at every event; a listener shares it with its requests

	mu     sync.Mutex
	events []backend.CMEvent // of the handshake, not yet taken
	err    error             // why it is over
	onEnd  func()
}

func newSession(connector backend.Connector) *session {
	return &session{connector: connector, changed: wake.NewSignal()}
}

// open returns a session with a new ID.
func open(device *verbs.Device, config *Config, options core.Options) (*session, error) {
	connector, ok := inside.Of(device).Backend().(backend.Connector)
	if !ok {
		return nil, refusal.New(syscall.EOPNOTSUPP, "device %s has no connection manager", device.Info().Name)
	}
	s := newSession(connector)
	var err error
	s.id, err = connector.NewID(config.Transport, options, s.report)
	return s, err
}

func (s *session) report(e backend.CMEvent) {
	switch e.Kind {
	case core.Disconnected:
		s.end(ErrDisconnected)
	case core.Rejected:
		s.end(&RejectError{Reason: e.Reason, Private: e.Params.Private})
	case core.Unreachable:
		s.end(e.Err)
	default:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
		s.changed.Set()
	}
}

func (s *session) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = err
	if s.onEnd != nil {
		s.onEnd()
	}
	s.changed.Set()
}

// whenEnded has f called at the end, which may be now, under the rules for events.
func (s *session) whenEnded(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onEnd = f; s.err != nil {
		f()
	}
}

// cause returns why the session is over, or nil.
func (s *session) cause() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// explain replaces an error by the end of the session, if that is what lies behind it.
func (s *session) explain(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(s.cause(), err)
}

// hasNews reports whether there is an event or an end to take.
func (s *session) hasNews() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.events) > 0 || s.err != nil
}

// wakes moves the reports of changes to another wake.Signal.
func (s *session) wakes(other wake.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = other
}

// await waits for news.
func (s *session) await(ctx context.Context) error {
	for !s.hasNews() {
		if err := s.connector.Wait(ctx, s.changed); err != nil {
			return err
		}
	}
	return nil
}

// next waits for the next step of the handshake.
func (s *session) next(ctx context.Context) (backend.CMEvent, error) {
	if err := s.await(ctx); err != nil {
		return backend.CMEvent{}, err
	}
	return s.take()
}

// take returns the oldest event, or else why the session is over. There must be news.
func (s *session) take() (backend.CMEvent, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.events) == 0 {
		return backend.CMEvent{}, s.err
	}
	e := s.events[0]
	s.events = s.events[1:]
	return e, nil
}

func (s *session) close() error {
	s.end(verbs.ErrClosed)
	return s.id.Close()
}
