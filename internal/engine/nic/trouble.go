package nic

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

func (n *NIC) fail(cause error) {
	if n.failure == nil {
		n.failure = fmt.Errorf("the device has failed: %w", cause)
		n.explain(n.failure.Error())
		n.raise(roce.EventDeviceFatal)
		n.engine.Fail(n.failure.Error())
		n.following.noteFailure(cause)
	}
}

func (n *NIC) raise(e roce.EventKind) {
	if n.config.OnEvent != nil {
		n.config.OnEvent(e)
	}
}

func (n *NIC) explain(text string) {
	if n.config.Explain != nil {
		n.config.Explain(text)
	}
}

// A problem is the link's latest complaint about a destination. It is only a
// hint, since the next packet may pass, so it waits until a request fails.
type problem struct {
	err error
	at  time.Duration
}

const (
	maxProblems     = 256
	problemLifetime = time.Minute
)

func (n *NIC) noteSendError(now time.Duration, err error) {
	var dst netip.Addr // none, for a problem of the whole link
	if e, ok := errors.AsType[*wire.SendError](err); ok {
		dst = e.Dst
		n.manager.Unreachable(dst, e.Err)
	}
	if old, ok := n.problems[dst]; !ok || now-old.at > problemLifetime {
		n.explain(err.Error())
	}
	if len(n.problems) >= maxProblems {
		clear(n.problems)
	}
	n.problems[dst] = problem{err, now}
}

// Problem returns the link's recent complaint about sending to a peer, or nil. It needs the lock.
func (n *NIC) Problem(peer netip.Addr) error {
	now := n.Now()
	if err := n.link.Send(nil); err != nil && !n.closed { // a link learns of some failures only later
		n.noteSendError(now, err)
	}
	for _, dst := range [...]netip.Addr{peer, {}} {
		if p, ok := n.problems[dst]; ok && now-p.at <= problemLifetime {
			return p.err
		}
	}
	return nil
}

func (n *NIC) diagnose(peer netip.Addr) string {
	if n.portDown {
		return "the port is down"
	}
	if err := n.Problem(peer); err != nil {
		return err.Error()
	}
	return ""
}
