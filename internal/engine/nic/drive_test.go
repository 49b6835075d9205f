package nic

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/wire"
)

func TestTheBackgroundServesADeviceThatNobodyPolls(t *testing.T) {
	onBench(t, func(b *bench) {
		b.request()
		b.cable.Wake()
		b.sent("after a request", "ACK")
		b.post(false)
		b.sent("after a post", "SEND")
		b.sleep(wire.AckTimeout(ackTimeoutCode) - 1)
		b.sent("just before the timeout", "")
		b.sleep(1)
		b.sent("at the timeout", "SEND")
	})
}

func TestAnIdleDeviceTakesNoSteps(t *testing.T) {
	onBench(t, func(b *bench) {
		b.takeOver()
		b.sleep(2 * standbyTime)
		before := b.steps.Load()
		if b.sleep(time.Hour); b.steps.Load() != before {
			b.Errorf("%d steps in an idle hour", b.steps.Load()-before)
		}
	})
}

func TestTheBackgroundStandsByWhileTheApplicationPolls(t *testing.T) {
	onBench(t, func(b *bench) {
		b.takeOver()
		before := b.steps.Load()
		const rounds = 100
		for range rounds {
			for range standbyPolls {
				b.Poll()
			}
			b.cable.Wake()
			b.sleep(standbyTime)
		}
		if extra := b.steps.Load() - before - rounds*standbyPolls; extra != 0 {
			b.Errorf("the background goroutine took %d steps beside the poller", extra)
		}
		b.request()
		b.sent("as the polling stops", "")
		b.sleep(standbyTime)
		b.sent("one standby later", "ACK")
	})
}

func TestATimerThatAPollerStartsWakesTheBackground(t *testing.T) {
	onBench(t, func(b *bench) {
		b.post(true)
		b.sent("after a post", "SEND")
		b.sleep(wire.AckTimeout(ackTimeoutCode))
		b.sent("at the timeout", "SEND")
	})
}

func TestARelievedBackgroundWaitsForResume(t *testing.T) {
	onBench(t, func(b *bench) {
		b.Relieve()
		b.takeOver()
		b.request()
		b.sleep(time.Hour)
		b.sent("while relieved", "")
		b.Resume()
		b.sent("at Resume", "ACK")
	})
}

func TestAnAckLeavesWithTheReply(t *testing.T) {
	onBench(t, func(b *bench) {
		b.takeOver()
		b.replyAtOnce()
		b.request()
		b.Poll()
		b.sent("before the reply", "")
		b.post(true)
		b.sent("with the reply", "SEND ACK")
	})
}

func TestAnAckOutwaitsNoReplyBeyondTheStandby(t *testing.T) {
	onBench(t, func(b *bench) {
		b.takeOver()
		b.replyAtOnce()
		b.request()
		b.Poll()
		b.sleep(standbyTime)
		b.sent("with no reply", "ACK")

		b.takeOver()
		b.request()
		b.Poll()
		b.sent("once the habit is broken", "ACK")
	})
}

// Only a background goroutine on standby is sure to come by. One that sleeps in the link may be long in waking.
func TestAnAckIsNotHeldWhileTheBackgroundSleeps(t *testing.T) {
	onBench(t, func(b *bench) {
		b.post(true) // from now on it sleeps until the ACK timeout, and later posts do not wake it
		b.sent("after a post", "SEND")
		b.cable.change(func() { b.cable.deaf = true })
		b.replyAtOnce()
		b.request()
		b.Poll()
		b.sent("after the poll", "ACK")
	})
}

func TestCloseSendsAHeldAck(t *testing.T) {
	onBench(t, func(b *bench) {
		b.Relieve()
		b.takeOver()
		b.replyAtOnce()
		b.request()
		b.Poll()
		b.ok(b.Close())
		b.sent("at Close", "ACK")
	})
}

func TestABrokenLinkFailsTheDeviceAndParksTheBackground(t *testing.T) {
	onBench(t, func(b *bench) {
		b.cable.change(func() { b.cable.broken = errors.New("unplugged") })
		b.cable.Wake()
		synctest.Wait()
		before := b.steps.Load()
		b.cable.Wake()
		if b.sleep(time.Hour); !b.fatal.Load() || b.steps.Load() != before {
			b.Errorf("fatal event: %v; %d steps since", b.fatal.Load(), b.steps.Load()-before)
		}
	})
}

// The bubble's clock stands still, so a wait that spun for any time would never return.
func TestAWaitWithAnEndedContextDoesNotSpin(t *testing.T) {
	onBench(t, func(b *bench) {
		ctx, cancel := context.WithCancel(b.Context())
		cancel()
		before := b.steps.Load()
		if err := b.Wait(ctx, nil); !errors.Is(err, context.Canceled) || b.steps.Load() != before+1 {
			b.Errorf("got %v after %d steps, want one", err, b.steps.Load()-before)
		}
	})
}
