package emu_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/verbs/stream"
	"github.com/softrdma/softrdma/wire"
)

func TestActionsRunInOrderAtTheirTime(t *testing.T) {
	run := func(t *testing.T, network *emu.Network) {
		var ran []int
		for i, at := range []time.Duration{3, 1, 3, 2, 9} {
			stop := network.After(at*time.Second, func() {
				if ran = append(ran, i); network.Now().Truncate(time.Microsecond) != at*time.Second {
					t.Errorf("the action for %d s ran at %v", at, network.Now())
				}
			})
			if at == 2 && (!stop() || stop()) {
				t.Error("stop must report true, and then false")
			}
		}
		if network.Advance(3 * time.Second); !slices.Equal(ran, []int{1, 0, 2}) {
			t.Errorf("the actions ran in the order %v", ran)
		}
	}
	run(t, must(emu.New(emu.Config{})))
	inBubble(t, emu.Config{}, func(p pair) { run(p.T, p.network) })
}

func TestAddAndRemoveOneRule(t *testing.T) {
	network, links := plug(emu.Config{Faults: []string{"drop,nth=1"}}, 2)
	arrivals := func() int { return len(reach(t, network, links, addr(links[1]))) }
	got := []int{arrivals()}
	check(network.AddFault("dup"))
	got = append(got, arrivals())
	check(network.RemoveFault("dup"))
	if got = append(got, arrivals()); !slices.Equal(got, []int{0, 2, 1}) || network.FaultCounts()[0].Fired != 1 {
		t.Errorf("%v packets arrived, and the counts are %v", got, network.FaultCounts())
	}
	for _, err := range []error{network.RemoveFault("dup"), network.AddFault("dorp"), network.AddFault("down")} {
		if err == nil {
			t.Error("a bad change was accepted")
		}
	}
}

func TestAPortGoesDownAndUp(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		conn := p.dial()
		p.server.link.Down()
		if must(p.server.PortUp()) {
			p.Error("the port is still up")
		}
		p.network.After(time.Second, p.server.link.Up)
		p.takes(4*wire.AckTimeout(16), nil, func() error { return ping(p.Context(), conn) })
		for _, want := range []verbs.EventKind{verbs.EventPortError, verbs.EventPortActive} {
			if event := must(p.server.NextEvent(p.Context())); event.Kind != want {
				p.Errorf("got the event %q, want %q", event.Kind, want)
			}
		}
	})
}

func TestAKilledHostIsSilentAndFailsEveryCall(t *testing.T) {
	inBubble(t, emu.Config{}, func(p pair) {
		conn, e := p.dial(), p.server.end()
		check(ping(p.Context(), conn))
		streams := must(stream.Listen(p.server.Device, p.server.at(3), nil))
		p.server.link.Kill()
		sent := p.server.link.Stats().Sent
		for call, err := range map[string]error{
			"AllocPD": second(p.server.AllocPD()), "Poll": second(e.cq.Poll(nil)), "ReadAt": second(e.mr.ReadAt(nil, 0)),
			"PostSend": second(e.qp.PostSend(verbs.Send(verbs.Span{}))), "NextEvent": second(p.server.NextEvent(p.Context())),
			"Listen": second(cm.Listen(p.server.Device, p.server.at(2), nil)), "Accept": second(streams.Accept()),
		} {
			if !errors.Is(err, verbs.ErrClosed) || !errors.Is(err, syscall.EIO) {
				p.Errorf("%s gave %v", call, err)
			}
		}
		check(p.server.Close())
		ctx, cancel := context.WithTimeout(p.Context(), time.Hour)
		defer cancel()
		p.takes(time.Hour, context.DeadlineExceeded, func() error { return conn.Wait(ctx) })
		p.takes(8*wire.AckTimeout(16), verbs.RetryExceeded, func() error { return ping(p.Context(), conn) })
		p.takes(0, verbs.RetryExceeded, func() error { return conn.Wait(p.Context()) })
		if _, err := cm.Dial(p.Context(), p.client.Device, p.server.at(1), nil); !errors.Is(err, syscall.ETIMEDOUT) {
			p.Errorf("a dial gave %v", err)
		}
		if after := p.server.link.Stats().Sent; after != sent {
			p.Errorf("the dead host sent %d packets", after-sent)
		}
	})
}

// Programs close a link to lose a host, and then look at what the host had.
func TestALostLinkEndsWaitsAndLeavesMemoryReadable(t *testing.T) {
	t.Run("closed", func(t *testing.T) { loseLink(t, func(l *emu.Link) { check(l.Close()) }) })
	t.Run("unplugged", func(t *testing.T) { loseLink(t, (*emu.Link).Unplug) })
}

func loseLink(t *testing.T, lose func(*emu.Link)) {
	network := must(emu.New(emu.Config{}))
	lost := newHost(t, network)
	a, b := join(lost.end(), newHost(t, network).end(), nil)
	must(a.qp.PostSend(verbs.Write(a.mr.All(), b.mr.Remote(0))))
	must(b.qp.PostSend(verbs.Write(verbs.Inline([]byte{7}), a.mr.Remote(0))))
	network.Advance(time.Second)
	lose(lost.link)

	var got [1]byte
	if _, err := a.mr.ReadAt(got[:], 0); err != nil || got[0] != 7 {
		t.Errorf("ReadAt gave %v and %v", got, err)
	}
	must(a.qp.PostSend(verbs.Write(a.mr.All(), b.mr.Remote(0))))
	for _, want := range []error{nil, verbs.Flushed, syscall.EIO} {
		if _, err := a.cq.Next(t.Context()); !errors.Is(err, want) {
			t.Errorf("Next gave %v, want %v", err, want)
		}
	}
	lost.link.Kill()
	if _, err := a.mr.ReadAt(got[:], 0); !errors.Is(err, verbs.ErrClosed) {
		t.Errorf("after Kill, ReadAt gave %v", err)
	}
}

func TestAHostStartsAgain(t *testing.T) {
	for name, restart := range map[string]func(pair) (*emu.Link, error){
		"killed":     func(p pair) (*emu.Link, error) { p.server.link.Kill(); return p.server.link.Start() },
		"closed":     func(p pair) (*emu.Link, error) { p.server.Close(); return p.server.link.Start() },
		"unplugged":  func(p pair) (*emu.Link, error) { p.server.link.Unplug(); return p.server.link.Plug() },
		"by address": func(p pair) (*emu.Link, error) { p.server.link.Kill(); return p.network.Link(addr(p.server.link)) },
	} {
		inBubble(t, emu.Config{}, func(p pair) {
			if _, err := p.server.link.Start(); err == nil {
				p.Error("a link that is alive was started")
			}
			p.server.link.Down()
			openHost(p, must(restart(p))).echo()
			p.server.Close() // must not touch its successor
			if err := ping(p.Context(), p.dial()); err != nil {
				p.Errorf("%s: %v", name, err)
			}
			if _, err := p.server.link.Start(); err == nil {
				p.Errorf("%s: two links have one address", name)
			}
		})
	}
}

func TestAHostStartsOnItsSideOfAPartition(t *testing.T) {
	network, links := plug(emu.Config{}, 2)
	network.Partition(links[1])
	links[1].Kill()
	links[1] = must(links[1].Start())
	if reach(t, network, links, addr(links[1])) != nil {
		t.Error("the restart ended the partition")
	}
	if stats := links[1].Stats(); stats.Cut != 1 {
		t.Errorf("the partition left %+v", stats)
	}
}

func TestLosslessIncastDropsNothing(t *testing.T) {
	testenv.Long(t)
	const senders, size = 15, 1 << 20
	for _, rate := range []int64{100e6, 25e9} {
		network := must(emu.New(emu.Config{Lossless: true, Rate: rate}))
		target := newHost(t, network)
		var hosts []*host
		var ends []end
		for range senders {
			h := newHost(t, network)
			from, to := join(h.endOf(size), target.endOf(size), nil)
			must(from.qp.PostSend(verbs.Write(from.mr.All(), to.mr.Remote(0))))
			hosts, ends = append(hosts, h), append(ends, from)
		}
		for _, e := range ends {
			must(e.cq.Next(t.Context()))
		}
		took, least := network.Now(), time.Duration(senders*size*8*int64(time.Second)/rate)
		if stats := target.link.Stats(); stats.Dropped > 0 || stats.Delivered != senders*size/4096 || took > least*11/10 {
			t.Errorf("at %d bit/s the incast took %v and left %+v", rate, took, stats)
		}
		if paused := hosts[0].link.Stats().Paused; paused < took/2 || paused > took {
			t.Errorf("at %d bit/s a sender was paused for %v of %v", rate, paused, took)
		}
	}
}

func TestThreeThousandSimultaneousDials(t *testing.T) {
	testenv.Long(t)
	inBubble(t, emu.Config{}, func(p pair) {
		small := &cm.Config{MessageSize: 1, Depth: 1}
		l := must(cm.Listen(p.server.Device, p.server.at(2), small))
		go func() {
			for second(l.Accept(p.Context())) == nil { //nolint:revive // the call is the work
			}
		}()
		var wg sync.WaitGroup
		for range 3000 {
			wg.Go(func() {
				if _, err := cm.Dial(p.Context(), p.client.Device, p.server.at(2), small); err != nil {
					p.Error(err)
				}
			})
		}
		if wg.Wait(); p.network.Now() > time.Millisecond {
			p.Errorf("the dials took %v", p.network.Now())
		}
	})
}
