package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/emu"
)

const (
	size  = 3
	seeds = 200
	// recovery allows for a dial to time out before its node tries again.
	recovery = time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inGroup runs a test on a group in a bubble of its own, and returns the terms that its nodes claimed.
func inGroup(t *testing.T, seed uint64, plantBug bool, test func(*testing.T, *group)) (terms []term) {
	synctest.Test(t, func(t *testing.T) {
		g, err := newGroup(emu.Config{Seed: seed, Latency: 10 * time.Millisecond, Faults: []string{"drop=1%"}}, size)
		check(t, err)
		defer g.stop()
		g.countFromReply = plantBug
		for rank := range size {
			check(t, g.boot(rank))
		}
		test(t, g)
		g.stop()
		terms = g.terms
	})
	return terms
}

func elect(t *testing.T, g *group, other int) int {
	t.Helper()
	leader := g.awaitLeader(other, recovery)
	if leader < 0 {
		t.Fatalf("no leader at %v; the terms were %v", g.network.Now(), g.terms)
	}
	return leader
}

// twoLeaders describes the first moment at which two nodes both believed that they led, if there was one.
func twoLeaders(terms []term) string {
	for i, b := range terms {
		for _, a := range terms[:i] {
			if a.node != b.node && b.from < a.until {
				return fmt.Sprintf("node %d leads from %v, and node %d until %v", b.node, b.from, a.node, a.until)
			}
		}
	}
	return ""
}

// chaos strikes the leader twice in ways that follow from the seed. Each time a leader must come of it.
func chaos(seed uint64) func(*testing.T, *group) {
	return func(t *testing.T, g *group) {
		random := rand.New(rand.NewPCG(seed, 0))
		// Whole microseconds and a half keep the test from acting at the same instant as a node.
		upTo := func(d time.Duration) time.Duration {
			return time.Duration(1+random.Int64N(d.Microseconds())) * time.Microsecond
		}
		time.Sleep(time.Microsecond / 2)
		for range 2 {
			leader := elect(t, g, -1)
			time.Sleep(upTo(beat))
			switch length := upTo(3 * lease); random.IntN(4) {
			case 0:
				g.network.Partition(g.links[leader])
				time.Sleep(length)
				g.network.Heal()
			case 1:
				g.links[leader].Down()
				time.Sleep(length)
				g.links[leader].Up()
			case 2:
				rule := fmt.Sprintf("drop=80%%,dst=%v", g.members[leader])
				check(t, g.network.AddFault(rule))
				time.Sleep(length)
				check(t, g.network.RemoveFault(rule))
			case 3:
				check(t, g.restart(leader, length))
			}
		}
		elect(t, g, -1)
	}
}

func TestThereIsNeverMoreThanOneLeader(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			if problem := twoLeaders(inGroup(t, seed, false, chaos(seed))); problem != "" {
				t.Error(problem)
			}
		})
	}
}

// The planted bug counts a lease from the reply. A reply that loss has delayed then gives a lease on a vote that has passed on.
func TestAPlantedBugIsCaughtAndItsSeedReplays(t *testing.T) {
	for seed := range uint64(seeds) {
		terms := inGroup(t, seed, true, chaos(seed))
		if twoLeaders(terms) == "" {
			continue
		}
		t.Logf("seed %d: %s", seed, twoLeaders(terms))
		for range 20 {
			if again := inGroup(t, seed, true, chaos(seed)); fmt.Sprint(again) != fmt.Sprint(terms) {
				t.Fatalf("seed %d gave the terms %v, and then %v", seed, terms, again)
			}
		}
		return
	}
	t.Errorf("none of %d seeds caught the bug", seeds)
}

func TestTheMajorityElectsAndTheMinorityDoesNot(t *testing.T) {
	terms := inGroup(t, 1, false, func(t *testing.T, g *group) {
		first := elect(t, g, -1)
		g.network.Partition(g.links[first])
		g.links[elect(t, g, first)].Kill()
		time.Sleep(lease)
		if leader := g.awaitLeader(-1, recovery); leader >= 0 {
			t.Errorf("node %d leads on its own", leader)
		}
		g.network.Heal()
		elect(t, g, -1)
	})
	if problem := twoLeaders(terms); problem != "" {
		t.Error(problem)
	}
}

func TestTheProgram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if check(t, run(&out)); strings.Count(out.String(), "leads") != 2 {
			t.Errorf("it printed %q", &out)
		}
	})
}
