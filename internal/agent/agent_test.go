package agent

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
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
	known, addr := slices.Sorted(maps.Keys(handlers)), a.Info().Addrs[0]
	number := func() int { return r.IntN(14) - 2 }
	succeeded := map[protocol.Verb]bool{}
	for range 1000 {
		for range 60 {
			handle, key := func() protocol.Handle { return protocol.Handle(number()) }, r.Uint32()
			transport := protocol.Transport(r.IntN(4))
			mask := verbs.AttrState | []verbs.AttrMask{0, verbs.AttrAccess, verbs.AttrQKey}[r.IntN(3)]
			c := protocol.Call{
				Verb: known[r.IntN(len(known))], Object: handle(), Offset: number(), WindowType: number(), Size: number(), Limit: number(),
				Data: make([]byte, r.IntN(20)), Access: protocol.Access(r.IntN(32)), Group: addr,
				Steps: []protocol.Attr{{Values: verbs.QPAttr{State: verbs.State(r.IntN(8))}, Mask: mask}},
			}
			if r.IntN(8) > 0 {
				spans := []protocol.Span{{Region: handle(), Offset: number(), Length: number(), Key: []*uint32{nil, &key}[r.IntN(2)]}}
				c.Work = &protocol.Work{Op: protocol.Op(number()), Window: handle(), Spans: spans[:r.IntN(2)]}
				c.QP = &protocol.QP{Transport: transport, SRQ: handle() / 10, CQ: handle() / 10}
				c.App = &protocol.App{Transport: transport, Addr: addr, Peer: addr, Port: 7}
			}
			reply, _ := a.Call(t.Context(), &c)
			succeeded[c.Verb] = succeeded[c.Verb] || reply.Error == ""
		}
		if reply, _ := a.Call(t.Context(), &protocol.Call{Verb: protocol.VerbReset}); reply.Error != "" {
			t.Fatal(reply.Error)
		}
	}
	for _, verb := range []protocol.Verb{"register", "store", "create-qp", "modify", "post-recv", "listen", "dial", "close"} {
		if !succeeded[verb] {
			t.Errorf("no call of %s got past the checks", verb)
		}
	}
}

func TestLimits(t *testing.T) {
	a := newAgent(t)
	if reply, _ := a.Call(t.Context(), &protocol.Call{Verb: protocol.VerbRegister, Data: make([]byte, MaxRegion+1)}); !strings.Contains(reply.Error, "at most") {
		t.Errorf("a large region: %+v", reply.Error)
	}
	if reply, _ := a.Call(t.Context(), &protocol.Call{Verb: "later"}); !reply.Unsupported {
		t.Errorf("an unknown call: %+v", reply)
	}
	var reply *protocol.Reply
	for range MaxObjects {
		reply, _ = a.Call(t.Context(), &protocol.Call{Verb: protocol.VerbCreateSRQ})
	}
	if !strings.Contains(reply.Error, "at most") {
		t.Errorf("many objects: %+v", reply)
	}
}
