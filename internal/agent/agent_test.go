package agent

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func newAgent(t *testing.T) *Agent {
	network, _ := emu.New(emu.Config{})
	link, _ := network.Link()
	device, err := verbs.Open(Passive(link), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { device.Close() })
	return New(device)
}

func TestNoCallHarmsTheAgent(t *testing.T) {
	a, r := newAgent(t), rand.New(rand.NewPCG(1, 2))
	known, addr := slices.Sorted(maps.Keys(handlers)), a.Info().Device.Addrs[0]
	number := func() int { return r.IntN(14) - 2 }
	succeeded := map[Verb]bool{}
	for range 300 {
		for range 60 {
			c := Call{
				Verb: known[r.IntN(len(known))], Object: Handle(number()), Number: number(), Data: make([]byte, r.IntN(20)),
				Access: verbs.Access(r.IntN(32)), Transport: wire.Transport(r.IntN(4)), Addr: addr, Peer: netip.AddrPortFrom(addr, 7),
				Steps: []Step{{verbs.State(r.IntN(8)), []verbs.AttrMask{0, verbs.AttrAccess, verbs.AttrQKey}[r.IntN(3)]}},
				Work:  Work{Op: verbs.Op(number()), Window: Handle(number()), Spans: []Span{{Handle(number()), number(), number()}}[:r.IntN(2)]},
			}
			reply, _ := a.Call(&c)
			succeeded[c.Verb] = succeeded[c.Verb] || reply.Error == ""
		}
		if reply, _ := a.Call(&Call{Verb: Reset}); reply.Error != "" {
			t.Fatal(reply.Error)
		}
	}
	for _, verb := range []Verb{Register, Store, CreateQP, Modify, PostRecv, Listen, Dial, Close} {
		if !succeeded[verb] {
			t.Errorf("no call of %s got past the checks", verb)
		}
	}
}

func TestLimits(t *testing.T) {
	a := newAgent(t)
	if reply, _ := a.Call(&Call{Verb: Register, Data: make([]byte, MaxRegion+1)}); !strings.Contains(reply.Error, "at most") {
		t.Errorf("a large region: %+v", reply.Error)
	}
	if reply, _ := a.Call(&Call{Verb: "later"}); !reply.Unsupported {
		t.Errorf("an unknown call: %+v", reply)
	}
	var reply *Reply
	for range MaxObjects {
		reply, _ = a.Call(&Call{Verb: CreateSRQ})
	}
	if !strings.Contains(reply.Error, "at most") {
		t.Errorf("many objects: %+v", reply)
	}
}
