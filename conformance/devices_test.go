package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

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
	for name, device := range map[string]struct {
		declare func(*protocol.Info)
		passes  int
	}{
		"transmit only":           {only(protocol.HasRC, protocol.CanSend, protocol.CanWrite, protocol.HasAcks, protocol.CanRetry, protocol.HasAckTimer), 50},
		"transmit only, WRITEs":   {only(protocol.HasRC, protocol.CanWrite, protocol.HasAcks, protocol.CanRetry), 30},
		"transmit only, no ACKs":  {only(protocol.HasRC, protocol.CanSend, protocol.CanWrite), 5},
		"transmit only, no input": {only(protocol.HasUC, protocol.HasUD, protocol.CanSend, protocol.CanWrite), 5},
		"takes only WRITEs":       {only(protocol.HasRC, protocol.CanServeWrite), 50},
		"no READ or atomics":      {lacking(protocol.CanRead, protocol.CanServeRead, protocol.CanAtomic, protocol.CanServeAtomic), 340},
		"one fixed QP": {func(info *protocol.Info) {
			lacking(protocol.HasEmptyRDMA, protocol.HasCM, protocol.HasStates, protocol.HasRegions, protocol.CanQuery)(info)
			info.MaxQPs, info.Fixed.Mask = 1, verbs.AttrMTU|verbs.AttrDestQPN|verbs.AttrRecvPSN|verbs.AttrSendPSN
			info.Fixed.Values = verbs.QPAttr{MTU: 1024, DestQPN: 17}
		}, 280},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			noneFail(t, run(t, newBench(t, 1, device.declare), nil, Cases()...), device.passes)
		})
	}
}

// drawn declares a device with a random part of the abilities, random limits and random fixed attributes.
func drawn(random *rand.Rand) func(*protocol.Info) {
	pick := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	return func(info *protocol.Info) {
		lost := pick(5, 15, 40) // percent
		info.Abilities = slices.DeleteFunc(info.Abilities, func(a protocol.Ability) bool { return a != protocol.HasRC && random.IntN(100) < lost })
		if pick(0, 1) == 1 {
			info.Abilities = append(info.Abilities, protocol.HasClock)
		}
		info.MaxQPs, info.MaxQueueDepth = pick(1, 2, 8, 100), pick(1, 2, 4, 64, 64)
		info.MaxSpans, info.MaxReadDepth = pick(1, 2, 4), pick(1, 2, 3, 16)
		info.ReactionTime = protocol.Duration(pick(0, 100_000))
		info.Fixed.Values = verbs.QPAttr{
			Access: verbs.Access(pick(0, int(verbs.RemoteWrite), int(FullAccess&^verbs.LocalWrite))), QKey: 0x11, MTU: pick(256, 1024, 4096), DestQPN: 17,
			SendPSN: wire.PSN(pick(0, int(wire.MaxPSN))), RecvPSN: wire.PSN(pick(0, int(wire.MaxPSN))),
			Timeout: uint8(pick(0, 24)), RetryCount: uint8(pick(0, 1, 3, 7)), RNRRetry: uint8(pick(0, 1, 3, 7)), MinRNRTimer: uint8(pick(0, 1)),
			ReadDepth: uint8(pick(1, info.MaxReadDepth)), PeerReadDepth: uint8(pick(1, info.MaxReadDepth)),
		}
		for _, attr := range []verbs.AttrMask{
			verbs.AttrAccess, verbs.AttrQKey, verbs.AttrMTU, verbs.AttrDestQPN, verbs.AttrSendPSN, verbs.AttrRecvPSN, verbs.AttrTimeout,
			verbs.AttrRetryCount, verbs.AttrRNRRetry, verbs.AttrMinRNRTimer, verbs.AttrReadDepth, verbs.AttrPeerReadDepth,
		} {
			if random.IntN(100) < lost {
				info.Fixed.Mask |= attr
			}
		}
	}
}

var devices = flag.Uint64("devices", 16, "try this many random devices")

func TestAnyDeclaredDeviceSkipsAndNeverFails(t *testing.T) {
	count := *devices
	if testing.Short() {
		count = 2
	}
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			target := newBench(t, 1, drawn(rand.New(rand.NewPCG(seed, 0))))
			if noneFail(t, run(t, target, nil, Cases()...), 0); t.Failed() {
				info, _ := json.Marshal(target.info)
				t.Logf("the device is %s", info)
			}
		})
	}
}

func TestASlowClock(t *testing.T) {
	const slowdown = 1000
	same := func(*protocol.Info) {}
	t.Run("with a time scale", func(t *testing.T) {
		t.Parallel()
		allPass(t, run(t, newBench(t, slowdown, same), &Options{TimeScale: slowdown}, Cases()...))
	})
	t.Run("supplied by the agent", func(t *testing.T) {
		t.Parallel()
		clocked := func(info *protocol.Info) { info.Abilities = append(info.Abilities, protocol.HasClock) }
		allPass(t, run(t, newBench(t, slowdown, clocked), nil, Cases()...))
	})
	if r := run(t, newBench(t, slowdown, same), nil, matching("timeout/duration")...).Cases[0]; r.Verdict != Fail {
		t.Errorf("with neither, got %v", r)
	}
}

func TestAClockThatStandsStillEndsTheRun(t *testing.T) {
	target := self(t, nil)
	target.info.Abilities = append(target.info.Abilities, protocol.HasClock)
	target.agent = stoppedClock{target.agent}
	if _, err := target.Run(t.Context(), Cases(), nil); err == nil || !strings.Contains(err.Error(), "stands still") {
		t.Errorf("got %v", err)
	}
}

type stoppedClock struct{ protocol.Agent }

func (a stoppedClock) Call(ctx context.Context, c *protocol.Call) (*protocol.Reply, error) {
	if c.Verb == protocol.VerbWait {
		return new(protocol.Reply), nil
	}
	return a.Agent.Call(ctx, c)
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

func TestAnAgentThatBlocksIsToldOfTheEndOfTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	target := self(t, nil)
	target.agent = stuck{target.agent, cancel}
	if _, err := target.Run(ctx, Cases(), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

type stuck struct {
	protocol.Agent
	onCall func()
}

func (a stuck) Call(ctx context.Context, _ *protocol.Call) (*protocol.Reply, error) {
	a.onCall()
	<-ctx.Done()
	return nil, ctx.Err()
}
