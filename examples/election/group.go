package main

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

// A group is the nodes of one election on an emulated network, with a record of who has led.
type group struct {
	network        *emu.Network
	links          []*emu.Link
	members        []netip.Addr
	countFromReply bool
	nodes          sync.WaitGroup

	mu    sync.Mutex
	terms []term
}

// A term is a stretch of the network's time in which a node believed that it led.
type term struct {
	node        int
	from, until time.Duration
}

func newGroup(config emu.Config, size int) (*group, error) {
	config.RealTime = true
	network, err := emu.New(config)
	if err != nil {
		return nil, err
	}
	g := &group{network: network}
	for range size {
		link, err := network.Link()
		if err != nil {
			return nil, err
		}
		g.links, g.members = append(g.links, link), append(g.members, link.Info().Addrs[0])
	}
	return g, nil
}

// boot runs a node on its link until that is killed.
func (g *group) boot(rank int) error {
	device, err := verbs.Open(g.links[rank], nil)
	if err != nil {
		return err
	}
	n := &node{rank: rank, members: g.members, device: device, countFromReply: g.countFromReply}
	n.leads = func(until time.Time) { g.record(rank, time.Until(until)) }
	g.nodes.Go(func() {
		defer device.Close()
		_ = n.run(context.Background()) // it ends by being killed
	})
	return nil
}

// restart kills a node, and boots it again with nothing in its memory.
func (g *group) restart(rank int, after time.Duration) (err error) {
	g.links[rank].Kill()
	time.Sleep(after)
	if g.links[rank], err = g.links[rank].Start(); err != nil {
		return err
	}
	return g.boot(rank)
}

func (g *group) stop() {
	for _, link := range g.links {
		link.Kill()
	}
	g.nodes.Wait()
}

// record extends the node's present term, or begins one.
func (g *group) record(node int, left time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.network.Now()
	if i := slices.IndexFunc(g.terms, func(t term) bool { return t.node == node && t.until >= now }); i >= 0 {
		g.terms[i].until = max(g.terms[i].until, now+left)
	} else {
		g.terms = append(g.terms, term{node, now, now + left})
	}
}

// leader returns the node whose lease runs now, or -1.
func (g *group) leader() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, t := range g.terms {
		if t.until > g.network.Now() {
			return t.node
		}
	}
	return -1
}

// awaitLeader waits until a node other than the given one leads, and returns -1 if none does in time.
func (g *group) awaitLeader(other int, limit time.Duration) int {
	for end := time.Now().Add(limit); time.Now().Before(end); time.Sleep(beat) {
		if leader := g.leader(); leader >= 0 && leader != other {
			return leader
		}
	}
	return -1
}
