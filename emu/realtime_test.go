package emu_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/verbs/stream"
	"github.com/softrdma/softrdma/wire"
)

// A pair is a client and a server that echoes, on a network that follows package time.
type pair struct {
	*testing.T
	network        *emu.Network
	client, server *host
}

func newPair(t *testing.T, config emu.Config) pair {
	config.RealTime = true
	network := must(emu.New(config))
	p := pair{t, network, newHost(t, network), newHost(t, network)}
	p.server.echo()
	return p
}

func inBubble(t *testing.T, config emu.Config, test func(pair)) {
	synctest.Test(t, func(t *testing.T) { test(newPair(t, config)) })
}

func (p pair) dial() *cm.Conn {
	return must(cm.Dial(p.Context(), p.client.Device, p.server.at(1), nil))
}

// takes checks how long f takes, to within a thousandth or a microsecond, and the error that it gives.
func (p pair) takes(want time.Duration, wantErr error, f func() error) {
	p.Helper()
	start := time.Now()
	err := f()
	if took := time.Since(start); took < want || took > want+max(want/1000, time.Microsecond) || !errors.Is(err, wantErr) {
		p.Errorf("got %v after %v, want %v after %v", err, took, wantErr, want)
	}
}

func TestDeadlinesAndTheNetworkAgree(t *testing.T) {
	inBubble(t, emu.Config{Latency: 400 * time.Millisecond}, func(p pair) {
		conn := p.dial()
		p.takes(800*time.Millisecond, nil, func() error { return ping(p.Context(), conn) })
		ctx, cancel := context.WithTimeout(p.Context(), 100*time.Millisecond)
		defer cancel()
		p.takes(100*time.Millisecond, context.DeadlineExceeded, func() error { return ping(ctx, conn) })

		l := must(stream.Listen(p.server.Device, p.server.at(2), nil))
		defer l.Close()
		s := must(stream.Dial(p.Context(), p.client.Device, p.server.at(2), nil))
		defer s.Close()
		check(s.SetDeadline(time.Now().Add(time.Minute)))
		p.takes(time.Minute, os.ErrDeadlineExceeded, func() error { return second(s.Read(make([]byte, 1))) })
	})
}

func TestAConnectionRidesOutAPartitionThatATimerHeals(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		conn := p.dial()
		p.network.Partition(p.server.link)
		time.AfterFunc(50*time.Millisecond, p.network.Heal)
		p.takes(wire.AckTimeout(16), nil, func() error { return ping(p.Context(), conn) })
	})
}

func TestAnHourOfHeartbeatsMeetsARuleOnTime(t *testing.T) {
	testenv.Long(t)
	inBubble(t, emu.Config{Faults: []string{"drop,after=1h"}}, func(p pair) {
		conn, beats := p.dial(), 0
		for tick := time.Tick(time.Second); ping(p.Context(), conn) == nil; <-tick {
			beats++
		}
		if beats != 3600 {
			p.Errorf("the rule struck after %d heartbeats, at %v", beats, p.network.Now())
		}
	})
}

func TestSpinsLetTheClockMove(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, arrived := range map[string]func(end) bool{
		"MR.ReadAt":             func(e end) bool { var b [1]byte; must(e.mr.ReadAt(b[:], 0)); return b[0] == 1 },
		"CQ.Poll":               func(e end) bool { return must(e.cq.Poll(make([]verbs.Completion, 1))) == 1 },
		"CQ.Next, as if a poll": func(e end) bool { return second(e.cq.Next(ended)) == nil },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, emu.Config{}, func(p pair) {
				from, to := join(p.client.end(), p.server.end(), nil)
				must(to.qp.PostRecv(verbs.RecvRequest{}))
				from.mr.Bytes()[0] = 1
				time.AfterFunc(3*time.Second, func() { must(from.qp.PostSend(verbs.Write(from.mr.All(), to.mr.Remote(0)).WithImm(0))) })
				var other sync.WaitGroup // a second caller must not wait for a mutex that the spinner holds
				other.Go(func() { time.Sleep(time.Second); arrived(to) })
				for !arrived(to) { //nolint:revive // the spin is the test
				}
				if late := p.network.Now() - 3*time.Second - 5*time.Microsecond; late < 0 || late > time.Microsecond {
					p.Errorf("the spin ended %v after the WRITE had arrived", late)
				}
				other.Wait()
			})
		})
	}
}

func TestARedialLoopLetsTheClockMove(t *testing.T) {
	inBubble(t, emu.Config{Latency: 50 * time.Microsecond}, func(p pair) {
		go func() {
			time.Sleep(50 * time.Millisecond)
			_, _ = must(cm.Listen(p.server.Device, p.server.at(2), nil)).Accept(p.Context())
		}()
		refusals := 0
		for errors.Is(second(cm.Dial(p.Context(), p.client.Device, p.server.at(2), nil)), syscall.ECONNREFUSED) {
			refusals++
		}
		if refusals != 500 {
			p.Errorf("%d dials were refused, want one for each round trip", refusals)
		}
	})
}

func TestOutsideABubbleTheNetworkRunsInWallTime(t *testing.T) {
	p := newPair(t, emu.Config{Latency: 5 * time.Millisecond})
	conn, start := p.dial(), time.Now()
	if err := ping(t.Context(), conn); err != nil || time.Since(start) < 10*time.Millisecond {
		t.Errorf("a round trip took %v (%v)", time.Since(start), err)
	}
	ran := false
	p.network.After(time.Millisecond, func() { ran = true })
	if p.network.Advance(wire.Never); !ran {
		t.Error("Advance returned before the action")
	}
}

func TestALinkWithoutADeviceFollowsPackageTime(t *testing.T) {
	inBubble(t, emu.Config{Latency: time.Second}, func(p pair) {
		a, b := must(p.network.Link()), must(p.network.Link())
		send(p, a, addr(b), 1, 0)
		p.takes(time.Millisecond, nil, func() error { b.Wait(time.Millisecond); return nil })
		p.takes(999*time.Millisecond, nil, func() error { b.Wait(wire.Never); return nil })
		drain(p, b)
		send(p, a, addr(b), 1, 0)
		if p.network.Advance(time.Second); len(drain(p, b)) != 1 {
			p.Error("Advance returned before the packet of that moment had arrived")
		}
	})
}

// callThree has one client's goroutines dial three servers at once and use them, and returns all that they saw.
func callThree(t *testing.T, config emu.Config, deviceFaults []string) (outcome string) {
	synctest.Test(t, func(t *testing.T) {
		config.RealTime = true
		network := must(emu.New(config))
		client := newHost(t, network, deviceFaults...)
		var logs [3]string
		var wg sync.WaitGroup
		start := make(chan struct{})
		for i := range logs {
			server := newHost(t, network)
			server.echo()
			from, to := join(client.endOf(300<<10), server.endOf(300<<10), nil)
			note := func(err error) { logs[i] += fmt.Sprintln(network.Now(), err == nil) }
			wg.Go(func() {
				<-start
				must(from.qp.PostSend(verbs.Write(from.mr.All(), to.mr.Remote(0))))
				conn, err := cm.Dial(t.Context(), client.Device, server.at(1), nil)
				note(second(from.cq.Next(t.Context())))
				for round := 0; err == nil && round < 20; round++ {
					time.Sleep(time.Second - network.Now()%time.Second) // so that all three call at one instant
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
					note(ping(ctx, conn))
					cancel()
				}
			})
		}
		close(start)
		wg.Wait()
		outcome = fmt.Sprint(logs, network.FaultCounts(), client.FaultCounts())
	})
	return outcome
}

func TestASeedHasOneOutcome(t *testing.T) {
	faults := []string{"drop=3%", "dup=3%", "reorder=3%", "delay=20us,jitter=20us,p=20%", "drop,nth=100-102"}
	outcomes := map[string]bool{}
	for seed := range uint64(seeds(6)) {
		config, deviceFaults := emu.Config{Seed: seed, Faults: faults, Rate: int64(seed%3) * 1e9, Lossless: seed%4 == 1}, []string(nil)
		if seed%2 == 1 {
			config.Faults, deviceFaults = nil, faults
		}
		first := callThree(t, config, deviceFaults)
		for run := 1; run < seeds(20); run++ {
			if again := callThree(t, config, deviceFaults); again != first {
				t.Fatalf("seed %d, run %d:\n%s\nthe first run:\n%s", seed, run, again, first)
			}
		}
		outcomes[first] = true
	}
	if len(outcomes) != seeds(6) {
		t.Errorf("%d seeds gave only %d outcomes", seeds(6), len(outcomes))
	}
}

func TestAFlowsLossesDoNotDependOnOtherFlows(t *testing.T) {
	var arrived [2]string
	for noise := range arrived {
		synctest.Test(t, func(t *testing.T) {
			network, links := plug(emu.Config{RealTime: true, Faults: []string{"drop=10%,burst=3"}}, 3)
			send(t, links[0], addr(links[1]), 50*noise, 0)
			send(t, links[0], addr(links[2]), 100, 0)
			network.Advance(wire.Never)
			for _, p := range drain(t, links[2]) {
				arrived[noise] += fmt.Sprint(p.PSN, " ")
			}
		})
	}
	if arrived[0] != arrived[1] {
		t.Errorf("alone, these arrived: %s\nbeside another flow: %s", arrived[0], arrived[1])
	}
}

// The bubble fails if the server's goroutines are still asleep when the test returns.
func TestATestMayEndOnAnAction(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		p.dial()
		done := make(chan struct{})
		p.network.After(time.Second, func() { close(done) })
		<-done
	})
}

func TestAStreamHasOneOutcomeForASeed(t *testing.T) {
	for seed := range uint64(seeds(5)) {
		took := map[time.Duration]int{}
		for range 10 {
			inBubble(t, emu.Config{Seed: seed, Faults: []string{"drop=3%", "reorder=3%"}}, func(p pair) {
				config := &stream.Config{Window: 16 << 10}
				l := must(stream.Listen(p.server.Device, p.server.at(2), config))
				defer l.Close()
				go func() {
					conn := must(stream.Dial(p.Context(), p.client.Device, p.server.at(2), config))
					defer conn.Close()
					for range 100 {
						must(conn.Write(make([]byte, 3000)))
					}
				}()
				conn := must(l.Accept())
				must(io.Copy(io.Discard, conn))
				took[p.network.Now()]++
				conn.Close()
			})
		}
		if len(took) != 1 {
			t.Errorf("with seed %d the transfer took %v", seed, took)
		}
	}
}
