package nic

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/roce"
)

func (b *bench) locked(f func()) {
	b.Lock()
	defer b.Unlock()
	f()
}

// ask has the peer send a request, and checks the answer.
func (b *bench) ask(when, want string) {
	b.Helper()
	b.request()
	b.cable.Wake()
	b.sent(when, want)
}

func TestARuleComesAndGoesWithoutDisturbingOthers(t *testing.T) {
	onBench(t, func(b *bench) {
		b.locked(func() { b.ok(b.AddFault("drop,op=ack,nth=1")) })
		b.ask("under nth=1", "")
		b.locked(func() { b.ok(b.AddFault("dup,op=ack")) })
		b.ask("with a second rule", "ACK ACK")
		b.locked(func() { b.ok(b.RemoveFault("op=ack, dup")) })
		b.ask("without the second rule", "ACK")
		b.locked(func() {
			if got, want := b.FaultCounts(), []fault.Count{{Rule: "drop,op=ack,nth=1", Fired: 1}}; !slices.Equal(got, want) {
				b.Errorf("the counts are %v, want %v", got, want)
			}
			if err := b.RemoveFault("dup,op=ack"); !errors.Is(err, fault.ErrNoRule) {
				b.Errorf("removing a rule twice gave %v", err)
			}
		})
	})
}

func TestAnAddedRuleCountsTimeFromItsOwnStart(t *testing.T) {
	onBench(t, func(b *bench) {
		b.locked(func() { b.ok(b.AddFault("dup,op=ack,after=3s")) })
		b.sleep(2 * time.Second)
		b.locked(func() { b.ok(b.AddFault("drop,op=ack,after=2s")) })
		b.sleep(time.Second)
		b.ask("after 3 s", "ACK ACK")
		b.sleep(time.Second)
		b.ask("after 4 s", "")
	})
}

func TestClearingTheRulesRestoresTheFastPath(t *testing.T) {
	onBench(t, func(b *bench) {
		b.locked(func() { b.ok(b.AddFault("delay=1s,dir=out")) })
		b.ask("under a delay", "")
		b.locked(func() { b.ok(b.SetFaults(nil)) })
		b.sleep(time.Second)
		b.sent("once the delay is over", "ACK")
		b.locked(func() {
			if b.watched() {
				b.Error("packets still pass through the injector")
			}
		})
	})
}

func TestPortGoesDownAndUp(t *testing.T) {
	onBench(t, func(b *bench) {
		var events []roce.EventKind
		b.locked(func() {
			b.config.OnEvent = func(kind roce.EventKind) { events = append(events, kind) }
			b.SetDown(true)
			b.SetDown(true)
			b.ok(b.SetFaults(nil))
		})
		b.post(false)
		b.sent("while the port is down", "")
		b.locked(func() { b.SetDown(false) })
		b.sleep(70 * time.Millisecond)
		b.sent("after the ACK timeout", "SEND")
		if want := []roce.EventKind{roce.EventPortError, roce.EventPortActive}; !slices.Equal(events, want) {
			b.Errorf("the events were %v, want %v", events, want)
		}
	})
}

func TestAKilledDeviceIsSilent(t *testing.T) {
	onBench(t, func(b *bench) {
		b.locked(func() {
			b.ok(b.qp.PostSend(&roce.SendRequest{Op: roce.RequestSend}))
			b.Kill()
		})
		b.ask("after Kill", "")
		b.ok(b.Close())
		b.sent("after Close", "")
		if !b.fatal.Load() {
			b.Error("the device raised no fatal event")
		}
	})
}
