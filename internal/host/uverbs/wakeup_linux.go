package uverbs

import (
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

// This file finds the two hangs that get a hint in every run.

// A vigil is what is known of a CQ on which its program might sleep for ever.
type vigil struct {
	process       hang.Process
	listed        bool     // in the device's list of CQs to look at
	lastSolicited position // the count of completions after the latest solicited one, or 0

	polled position      // completions that had been polled at the last look
	since  time.Duration // when the CQ was first seen armed with that count, or 0
	told   bool
}

// watch follows each completion.
func (cq *cq) watch(c *roce.Completion) {
	d, v := cq.context.device, &cq.vigil
	if d.checker != nil && c.Op >= roce.OpRecv {
		d.checker.Arriving(c.QPN)
	}
	if c.Solicited {
		v.lastSolicited = cq.pushed
	}
	if cq.channel != nil && v.process != nil && !v.listed {
		v.listed = true
		if d.unpolled = append(d.unpolled, cq); !d.watching {
			d.watching = true
			go d.watchSleepers()
		}
	}
}

// lonePatience is how long --check lets a program sleep if it has no other thread that could poll. A sleep that
// some timeout ends is a mistake too.
const lonePatience = 200 * time.Millisecond

// watchSleepers looks at the CQs that have a channel and hold completions, as long as there are any.
func (d *Device) watchSleepers() {
	patience := hang.Patience
	if d.checker != nil {
		patience = lonePatience
	}
	for more := true; more; {
		time.Sleep(min(patience/4, hang.Patience/8))
		var stuck []*cq
		d.nic.Lock()
		d.unpolled = slices.DeleteFunc(d.unpolled, func(cq *cq) bool {
			cq.vigil.listed = cq.ring.memory != nil && !cq.context.closed && cq.live() > 0
			if cq.vigil.listed && cq.stuckFor(d.nic.Now()) >= patience && !cq.vigil.told {
				stuck = append(stuck, cq)
			}
			return !cq.vigil.listed
		})
		more = len(d.unpolled) > 0
		d.watching = more
		d.nic.Unlock()
		sleeps := map[uint64]hang.Sleep{} // by channel
		for _, cq := range stuck {
			channel := cq.channel.ID.Inode()
			if _, known := sleeps[channel]; !known {
				sleeps[channel] = hang.SleepOn(cq.vigil.process, channel)
			}
			switch sleeps[channel] {
			case hang.WholeProcess:
				cq.reportSleeper(patience)
			case hang.OneThread:
				cq.reportSleeper(hang.Patience)
			case hang.NoThread:
			}
		}
	}
}

// stuckFor returns how long the CQ has been armed for a completion that it already holds.
func (cq *cq) stuckFor(now time.Duration) time.Duration {
	v, armed := &cq.vigil, cq.context.page.shared.Armed[cq.handle%shim.Handles].Load()
	polled := cq.pushed - position(cq.ring.unread())
	late := armed&shim.ArmedAll != 0 || armed&shim.ArmedSolicited != 0 && v.lastSolicited > polled
	if !late || polled != v.polled || v.since == 0 {
		v.polled, v.since, v.told = polled, now, false
	}
	if !late {
		v.since = 0
		return 0
	}
	return now - v.since
}

func (cq *cq) reportSleeper(patience time.Duration) {
	x := cq.context
	x.device.nic.Lock()
	defer x.device.nic.Unlock()
	if x.closed || cq.ring.memory == nil || cq.stuckFor(x.device.nic.Now()) < patience {
		return
	}
	cq.vigil.told = true
	d := diag.Diagnostic{
		Kind: diag.MissedWakeup, Process: x.owner, Object: fmt.Sprint("CQ ", cq.handle%shim.Handles),
		Message: fmt.Sprintf("the program sleeps on an armed CQ that already holds completions (%d): poll after arming", cq.live()),
	}
	if in := x.page.inspector; in != nil {
		d.Events = []diag.Event{
			{What: "The CQ was armed", Stack: in.stack(in.shared.ArmedAt[cq.handle%shim.Handles].Load())},
			{What: "The CQ was made", Stack: cq.checked.Made.Stack},
		}
	}
	x.device.config.Report(d)
}

// awaitAcks follows the destruction of an object, some of whose asynchronous events were read.
func (c *call) awaitAcks(s *subject, object string, read uint32) {
	if read > 0 {
		c.caller.AwaitAcks(s.user, object, "ibv_ack_async_event", c.page.inspector.stackAt(&c.page.shared.Checks.AsyncReadAt))
	}
}

// awaitCQAcks does the same for a CQ, which has two kinds of event.
func (c *call) awaitCQAcks(cq *cq, read *destroyCQResponse) {
	if read.CompEvents == 0 {
		c.awaitAcks(&cq.subject, "a CQ", read.AsyncEvents)
		return
	}
	c.caller.AwaitAcks(cq.user, "a CQ", "ibv_ack_cq_events", c.page.inspector.stackAt(&c.page.shared.Checks.ReadAt[cq.handle%shim.Handles]))
}
