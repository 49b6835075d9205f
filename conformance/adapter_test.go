package conformance

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func TestEveryProfilePasses(t *testing.T) {
	for _, profile := range verbs.Profiles() {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			noneFail(t, run(t, self(t, &verbs.Options{Profile: profile}), nil, Cases()...), 350)
		})
	}
}

func TestOnlyAChoiceHasAnOptionalPart(t *testing.T) {
	target := self(t, nil)
	run(t, target, nil)
	for _, c := range Cases() {
		played := target.newT(t.Context(), c)
		if _, err := played.run(c); err != nil || played.chose != (c.Level() == Choice) {
			t.Errorf("%s is %s, and has an optional part: %v (%v)", c.Name, c.Level(), played.chose, err)
		}
	}
	declined := Case{Run: func(t *T) { t.Optional(func() { t.Failf("saw less") }) }}
	if r := run(t, target, nil, declined).Cases[0]; r.Verdict != Skip || !strings.Contains(r.Message, "permitted choice: saw less") {
		t.Errorf("got %v", r)
	}
}

// An eager device has the timers that are reported of a ConnectX, which no profile imitates. Its timeout is
// never below 537 ms. Before that, it repeats a request after 2 ms, 4 ms and so on up to 128 ms, and does not count those retries.
type eager struct {
	protocol.Agent
	timed   bool
	repeats []repeat
}

type repeat struct {
	at     time.Duration
	psn    wire.PSN
	packet []byte
}

func (e *eager) Call(ctx context.Context, c *protocol.Call) (*protocol.Reply, error) {
	if c.Verb == protocol.VerbReset {
		e.timed, e.repeats = false, nil
	}
	for i := range c.Steps {
		if step := &c.Steps[i]; step.Mask&verbs.AttrTimeout != 0 && step.Values.Timeout != 0 {
			e.timed, step.Values.Timeout = true, max(step.Values.Timeout, 17)
		}
	}
	return e.Agent.Call(ctx, c)
}

// An eagerLink is the peer's link to an eager device, and makes the early repeats.
type eagerLink struct {
	wire.Link
	device *eager
	seen   map[string]bool
}

func (l *eagerLink) now() time.Duration { return l.Info().Scheduler.Now() }

func (l *eagerLink) Wait(timeout time.Duration) {
	if repeats := l.device.repeats; len(repeats) > 0 {
		timeout = min(timeout, max(repeats[0].at-l.now(), 0))
	}
	l.Link.Wait(timeout)
}

func (l *eagerLink) Send(packets [][]byte) error {
	for _, b := range packets {
		if p := new(wire.Packet); p.Decode(b) == nil && p.Opcode.Has(wire.IsResponse) {
			l.device.repeats = slices.DeleteFunc(l.device.repeats, func(r repeat) bool { return r.psn.Sub(p.PSN) <= 0 })
		}
	}
	return l.Link.Send(packets)
}

func (l *eagerLink) Receive(packets [][]byte) (int, error) {
	e := l.device
	if len(e.repeats) > 0 && e.repeats[0].at <= l.now() {
		packets[0], e.repeats = e.repeats[0].packet, e.repeats[1:]
		return 1, nil
	}
	n, err := l.Link.Receive(packets)
	for _, b := range packets[:n] {
		if p := new(wire.Packet); e.timed && p.Decode(b) == nil && p.Opcode.Has(wire.IsRequest) && !l.seen[string(b)] {
			l.seen[string(b)] = true
			for _, ms := range []time.Duration{2, 6, 14, 30, 62, 126, 254} {
				e.repeats = append(e.repeats, repeat{l.now() + ms*time.Millisecond, p.PSN, slices.Clone(b)})
			}
		}
	}
	slices.SortStableFunc(e.repeats, func(a, b repeat) int { return int(a.at - b.at) })
	return n, err
}

func TestAdaptiveRetransmissionFailsNoCase(t *testing.T) {
	own, peer, err := emulate(&verbs.Options{Profile: "connectx"})
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	device := &eager{Agent: DeviceAgent(own.Device)}
	target, err := New(device, &eagerLink{peer, device, map[string]bool{}})
	if err != nil {
		t.Fatal(err)
	}
	defer target.Close()
	report := run(t, target, nil, matching("/timeout/")...)
	noneFail(t, report, 5)
	if r := report.Cases[0]; r.Verdict != Skip || !strings.Contains(r.Message, "permitted choice") {
		t.Errorf("the early repeats went unseen: %v", r)
	}
}
