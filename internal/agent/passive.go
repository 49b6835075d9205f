package agent

import (
	"context"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

// Passive wraps a link in virtual time so that its device never moves the
// clock. Only the scripted peer then does, and no timer runs out behind its back.
func Passive(link wire.Link) wire.Link { return passiveLink{link} }

type passiveLink struct{ wire.Link }

func (l passiveLink) Info() wire.LinkInfo {
	info := l.Link.Info()
	info.Scheduler = passiveScheduler{info.Scheduler}
	return info
}

type passiveScheduler struct{ wire.Scheduler }

func (passiveScheduler) Poll() {}

func (passiveScheduler) Wait(ctx context.Context, done <-chan struct{}) error {
	return wake.Await(ctx, done)
}
