package main

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

// Every node has one vote: a word of memory that all nodes change with RDMA atomics, with no
// help from the owner's CPU. A node takes a vote, or renews it, by swapping in a new value.
// That gives it the vote for the length of a lease, because no other node takes a vote before
// it has seen the word stay the same for that long. Who holds most of the votes leads.
const (
	beat  = 250 * time.Millisecond
	lease = 3 * beat
	port  = 7471
)

var config = cm.Config{MessageSize: 1, Depth: 1} // no message is ever sent

// A node is one member of the group.
type node struct {
	rank    int // its place in members
	members []netip.Addr
	device  *verbs.Device
	// leads is told, at each renewal, that the node is the leader from now until then.
	leads func(until time.Time)
	// countFromReply plants a bug, for the tests to catch.
	countFromReply bool

	mu    sync.Mutex
	votes []time.Time // until when the node holds each member's vote
}

// run takes part in the election until the context ends or the device fails.
func (n *node) run(ctx context.Context) error {
	shared, err := cm.NewShared(n.device, &config)
	if err != nil {
		return err
	}
	word, err := shared.Register(make([]byte, 8), verbs.LocalWrite|verbs.RemoteAtomic)
	if err != nil {
		return err
	}
	place, _ := word.Remote(0).AppendBinary(nil) // never fails
	listener, err := cm.Listen(n.device, netip.AddrPortFrom(n.members[n.rank], port), &cm.Config{Shared: shared, Private: place})
	if err != nil {
		return err
	}
	defer listener.Close()

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n.votes = make([]time.Time, len(n.members))
	for voter := range n.members {
		wg.Go(func() {
			for nextBeat(ctx) == nil {
				_ = n.canvass(ctx, voter) // whatever went wrong, a new connection is the cure
			}
		})
	}
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		wg.Go(func() {
			defer conn.Close()
			_ = conn.Wait(ctx) // the device answers the atomics
		})
	}
}

// canvass connects to a member, and then watches, takes and renews its vote until something fails.
func (n *node) canvass(ctx context.Context, voter int) error {
	conn, err := cm.Dial(ctx, n.device, netip.AddrPortFrom(n.members[voter], port), &config)
	if err != nil {
		return err
	}
	defer conn.Close()
	word, err := verbs.ParseRemote(conn.Private())
	if err != nil {
		return err
	}
	// A member that has restarted has forgotten its vote, so even an unused word must be watched for a lease.
	seen, err := conn.FetchAdd(ctx, word, 0)
	since, mine := time.Now(), false
	for err == nil && nextBeat(ctx) == nil {
		// Higher ranks wait longer, which settles a split vote.
		next, leader := seen, n.leaderUntil().After(time.Now())
		if mine && leader || time.Since(since) > lease+time.Duration(n.rank)*beat {
			next++
		}
		// The swap may happen at any time from now until its reply. Only now is safe to count from.
		from := time.Now()
		var found uint64
		switch found, err = conn.CompareSwap(ctx, word, seen, next); {
		case err != nil:
		case found != seen:
			seen, since, mine = found, time.Now(), false
		case next != seen:
			seen, since, mine = next, time.Now(), true
			if n.countFromReply {
				from = time.Now()
			}
			n.hold(voter, from.Add(lease))
		}
	}
	return err
}

func (n *node) hold(voter int, until time.Time) {
	n.mu.Lock()
	n.votes[voter] = until
	n.mu.Unlock()
	if until := n.leaderUntil(); until.After(time.Now()) {
		n.leads(until)
	}
}

// leaderUntil returns when the node stops holding a majority of the votes.
func (n *node) leaderUntil() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(slices.Values(n.votes), time.Time.Compare)[(len(n.votes)-1)/2]
}

func nextBeat(ctx context.Context) error {
	select {
	case <-time.After(time.Until(time.Now().Truncate(beat).Add(beat))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
