package verbs_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

// mistakes holds programs by the kind of their finding. With fixed, each does its job correctly.
var mistakes = map[string]func(a, b *end, fixed bool){
	"buffer-reused at once": func(a, b *end, fixed bool) {
		a.post(verbs.Write(a.mr.Slice(0, 3000), b.mr.Remote(0)))
		a.change(2999, fixed)
		a.sent(0)
	},
	"buffer-reused while the peer is not ready": func(a, b *end, fixed bool) {
		a.post(verbs.Send(a.mr.Slice(0, 3000)))
		a.silent(a.sendCQ)
		a.change(2999, fixed)
		b.postRecv(1, 0, 3000)
		a.sent(0)
	},
	"unfenced send": func(a, b *end, fixed bool) {
		a.readThen(b, verbs.Write(a.mr.Slice(50, 150), b.mr.Remote(1000)), fixed)
	},
	"unfenced overwrite": func(a, b *end, fixed bool) {
		a.readThen(b, verbs.FetchAdd(a.mr.Slice(1000, 1008), b.mr.Remote(96), 1), fixed)
	},
	"region-in-use": func(a, b *end, fixed bool) {
		a.post(verbs.Read(a.mr.Slice(0, 8), b.mr.Remote(0)))
		if fixed {
			a.sent(0)
		}
		ok(a.t, a.mr.Close())
	},
	"missed-wakeup": func(a, b *end, fixed bool) {
		ok(a.t, a.sendCQ.Arm(false))
		a.post(verbs.Write(a.mr.Slice(0, 8), b.mr.Remote(0)))
		ok(a.t, a.sendCQ.WaitEvent(a.context()))
		ok(a.t, a.sendCQ.Arm(false))
		if fixed {
			a.sent(0)
		}
		_ = a.sendCQ.WaitEvent(ended()) // it has no event
	},
}

// change flips the last byte of a buffer or, if fixed, the byte after it.
func (e *end) change(last int64, fixed bool) {
	if fixed {
		last++
	}
	try(e.mr.WriteAt([]byte{^e.original[last]}, last))(e.t)
}

func (e *end) readThen(peer *end, next verbs.SendRequest, fenced bool) {
	if fenced {
		next = next.Fenced()
	}
	e.post(verbs.Read(e.mr.Slice(0, 100), peer.mr.Remote(0)).Unsignaled(), next)
	e.sent(0)
}

func faults(d *verbs.Device) []verbs.Finding {
	return slices.DeleteFunc(d.Findings(), func(f verbs.Finding) bool { return f.Severity == "note" })
}

func checkedRig(t *testing.T) *rig {
	r := emulatedRig(t, emu.Config{})
	r.check = true
	return r
}

func TestCheckFindsMistakesAndNothingElse(t *testing.T) {
	for name, program := range mistakes {
		t.Run(name, func(t *testing.T) {
			a, b := checkedRig(t).pair(verbs.RC)
			program(a, b, false)
			found := faults(a.dev)
			if len(found) != 1 || found[0].Kind != strings.Fields(name)[0] || found[0].Count != 1 ||
				strings.Count(found[0].String(), " at:\n") != 2 || !strings.Contains(found[0].String(), "verbs/check_test.go:") {
				t.Errorf("found %v", found)
			}
			a, b = checkedRig(t).pair(verbs.RC)
			if program(a, b, true); len(faults(a.dev))+len(faults(b.dev)) > 0 {
				t.Errorf("the correct program drew %v %v", faults(a.dev), faults(b.dev))
			}
		})
	}
}

// The message is sent again from the changed buffer, but the peer has had it already.
func TestCheckAllowsReuseAfterTheReplyThoughTheACKIsLost(t *testing.T) {
	a, b := checkedRig(t).pair(verbs.RC)
	ok(t, b.dev.SetFaults("drop,op=ack,nth=1"))
	b.postRecv(1, 0, 100)
	a.post(verbs.Send(a.mr.Slice(0, 100)))
	b.received(1, 100)
	a.change(99, false)
	if a.sent(0); a.counters().Retransmitted == 0 || len(faults(a.dev)) > 0 {
		t.Errorf("after %d retransmissions, found %v", a.counters().Retransmitted, faults(a.dev))
	}
}

func TestCheckHoldsRequestsInWallTime(t *testing.T) {
	link, err := udp.Open(udp.Config{})
	if err != nil {
		t.Skip(err)
	}
	dev := try(verbs.Open(link, &verbs.Options{Check: true}))(t)
	defer dev.Close()
	r, pd := &rig{t: t}, try(dev.AllocPD())(t)
	a, b := r.endIn(pd, verbs.QPConfig{}), r.endIn(pd, verbs.QPConfig{})
	connect(a, b, verbs.ConnectOptions{})
	for i := range int64(20) { // a hold may run out on a busy machine, but not every time
		a.post(verbs.Write(a.mr.Slice(0, 3000), b.mr.Remote(0)))
		a.change(i, false)
		a.sent(0)
	}
	if found := faults(dev); len(found) != 1 || found[0].Kind != "buffer-reused" {
		t.Errorf("found %v", found)
	}
}
