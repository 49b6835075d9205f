package conformance

import (
	"bufio"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A bench is the agent of a lesser device, made of softrdma. Each call and reply passes through
// JSON. It fails a call, and its link drops a packet, that the declared device could not take.
type bench struct {
	protocol.Agent
	info protocol.Info
	peer wire.Link
	qps  int

	slowdown time.Duration // of the clock that it supplies
}

func newBench(t *testing.T, faults []string, slowdown float64, declare func(*protocol.Info)) *Target {
	own, peer, err := emulate(&verbs.Options{Faults: faults})
	if err != nil {
		t.Fatal(err)
	}
	own.link.SlowDown(slowdown)
	b := &bench{Agent: DeviceAgent(own.Device), peer: peer, slowdown: time.Duration(slowdown)}
	b.info = b.Agent.Info()
	declare(&b.info)
	target, err := New(b, peer)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { target.Close(); own.Close() })
	return target
}

func viaJSON[T any](from *T) (*T, error) {
	text, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	to := new(T)
	return to, json.Unmarshal(text, to)
}

func (b *bench) Info() protocol.Info { return b.info }

func (b *bench) Call(c *protocol.Call) (reply *protocol.Reply, err error) {
	if c, err = viaJSON(c); err != nil {
		return nil, err
	}
	clock := b.peer.Info().Scheduler
	switch problem := b.objection(c); {
	case problem != "":
		reply = &protocol.Reply{Error: problem}
	case c.Verb == protocol.Wait:
		// The network stops at each packet for the peer, and goes on once that has been read.
		reply = new(protocol.Reply)
		b.peer.Wait(time.Duration(c.Duration) * b.slowdown)
	default:
		if reply, err = b.Agent.Call(c); err != nil {
			return nil, err
		}
	}
	reply.Time = protocol.Uint64(clock.Now() / b.slowdown)
	return viaJSON(reply)
}

func (b *bench) objection(c *protocol.Call) string {
	switch c.Verb {
	case protocol.Reset:
		b.qps = 0
	case protocol.CreateQP:
		if b.qps++; b.qps > b.info.MaxQPs {
			return "too many QPs"
		}
	case protocol.Modify:
		for _, step := range c.Steps {
			if fixed := (protocol.Attr{Values: b.info.Fixed.Values, Mask: b.info.Fixed.Mask & step.Mask}); len(fixed.Apply(&step.Values)) > 0 {
				return "a fixed attribute"
			}
		}
	case protocol.PostSend:
		if !b.info.Has(abilityToPost[verbs.Op(c.Work.Op)]) {
			return "no such operation"
		}
	}
	return ""
}

func only(abilities ...protocol.Ability) func(*protocol.Info) {
	return func(info *protocol.Info) {
		info.Abilities, info.MaxQPs, info.MaxSpans, info.MaxReadDepth = abilities, 1, 1, 1
	}
}

func lacking(abilities ...protocol.Ability) func(*protocol.Info) {
	return func(info *protocol.Info) {
		info.Abilities = slices.DeleteFunc(info.Abilities, func(a protocol.Ability) bool { return slices.Contains(abilities, a) })
	}
}

func noneFail(t *testing.T, report *Report, leastPassed int) {
	t.Helper()
	for _, r := range report.Cases {
		if r.Verdict == Fail || r.Verdict == Skip && r.Message == "" {
			t.Error(r)
		}
	}
	if t.Logf("%d passed", report.Count(Pass)); report.Count(Pass) < leastPassed {
		t.Errorf("want at least %d", leastPassed)
	}
}

func TestLesserDevicesSkipAndNeverFail(t *testing.T) {
	deaf := []string{"drop,dir=in,op=send", "drop,dir=in,op=write", "drop,dir=in,op=read", "drop,dir=in,op=atomic"}
	for name, device := range map[string]struct {
		faults  []string
		declare func(*protocol.Info)
		passes  int
	}{
		"transmit only":           {deaf, only(protocol.RC, protocol.Send, protocol.Write, protocol.Acks, protocol.Retry, protocol.AckTimer), 50},
		"transmit only, WRITEs":   {deaf, only(protocol.RC, protocol.Write, protocol.Acks, protocol.Retry), 30},
		"transmit only, no input": {[]string{"drop,dir=in"}, only(protocol.UC, protocol.UD, protocol.Send, protocol.Write), 5},
		"takes only WRITEs":       {deaf[2:], only(protocol.RC, protocol.ServeWrite), 50},
		"no READ or atomics":      {deaf[2:], lacking(protocol.Read, protocol.ServeRead, protocol.Atomic, protocol.ServeAtomic), 340},
		"one fixed QP": {nil, func(info *protocol.Info) {
			lacking(protocol.EmptyRDMA, protocol.CM, protocol.States, protocol.Regions, protocol.Queries)(info)
			info.MaxQPs, info.Fixed.Mask = 1, verbs.AttrMTU|verbs.AttrDestQPN|verbs.AttrRecvPSN|verbs.AttrSendPSN
			info.Fixed.Values = verbs.QPAttr{MTU: 1024, DestQPN: 17}
		}, 280},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			noneFail(t, run(t, newBench(t, device.faults, 1, device.declare), nil, Cases()...), device.passes)
		})
	}
}

func TestASlowClock(t *testing.T) {
	const slowdown = 1000
	same := func(*protocol.Info) {}
	t.Run("with a time scale", func(t *testing.T) {
		t.Parallel()
		allPass(t, run(t, newBench(t, nil, slowdown, same), &Options{TimeScale: slowdown}, Cases()...))
	})
	t.Run("supplied by the agent", func(t *testing.T) {
		t.Parallel()
		clocked := func(info *protocol.Info) { info.Abilities = append(info.Abilities, protocol.Clock) }
		allPass(t, run(t, newBench(t, nil, slowdown, clocked), nil, Cases()...))
	})
	if r := run(t, newBench(t, nil, slowdown, same), nil, matching("timeout/duration")...).Cases[0]; r.Verdict != Fail {
		t.Errorf("with neither, got %v", r)
	}
}

func TestAClockThatStandsStillEndsTheRun(t *testing.T) {
	target := self(t, nil)
	target.info.Abilities = append(target.info.Abilities, protocol.Clock)
	target.agent = stoppedClock{target.agent}
	if _, err := target.Run(t.Context(), Cases(), nil); err == nil || !strings.Contains(err.Error(), "stands still") {
		t.Errorf("got %v", err)
	}
}

type stoppedClock struct{ protocol.Agent }

func (a stoppedClock) Call(c *protocol.Call) (*protocol.Reply, error) {
	if c.Verb == protocol.Wait {
		return new(protocol.Reply), nil
	}
	return a.Agent.Call(c)
}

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

func TestTheReleasedAgentIsRefusedByItsVersion(t *testing.T) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		_, _ = server.Write([]byte(`{"Agent":1,"Challenge":"ABC"}` + "\n")) // the caller's error shows a failure
		_, _ = bufio.NewReader(server).ReadString('\n')
	}()
	_, peer, _ := emulate(nil)
	if _, err := Remote(t.Context(), client, "", peer); err == nil || !strings.Contains(err.Error(), "speaks version 1, and this program 2") {
		t.Errorf("got %v", err)
	}
}
