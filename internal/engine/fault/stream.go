package fault

import (
	"encoding/binary"
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
)

// maxStreams bounds the flows that have random numbers of their own. Further flows share the rule's.
const maxStreams = 1 << 16

// managementFlows lies above every QP number.
const managementFlows = 1 << 24

// A streamTable gives each flow a name that does not depend on other flows' packets.
//
// The name leaves QP numbers out, because those depend on the order in which goroutines made their
// QPs. It is made of the two addresses and of how many flows of the kind they had before.
type streamTable struct {
	names  map[flowKey]uint64
	counts map[flowKey]uint32 // by the key less its QP
}

// SeparateFlows gives each flow random numbers of its own for each rule, so that what befalls
// a flow's packets does not depend on how they mingle with others. Call it before the first packet.
func (inj *Injector) SeparateFlows() {
	inj.streams = &streamTable{names: make(map[flowKey]uint64), counts: make(map[flowKey]uint32)}
	inj.survey(inj.now)
}

func (t *streamTable) name(p *view) (name uint64, ok bool) {
	key := p.flow()
	if isManagement(p) { // each kind of message is a flow, since different goroutines send them
		key.qp = managementFlows + uint32(p.managementKind())
	}
	if name, ok = t.names[key]; ok || len(t.names) == maxStreams {
		return name, ok
	}
	number := key.qp
	if number < managementFlows {
		kind := key
		kind.qp = 0
		t.counts[kind]++
		number = t.counts[kind]
	}
	text := binary.BigEndian.AppendUint32(nil, number)
	for _, addr := range []netip.Addr{key.src, key.dst} {
		text = append(text, addr.AsSlice()...)
	}
	if key.response {
		text = append(text, 1)
	}
	h := fnv.New64a()
	h.Write(text)
	t.names[key] = h.Sum64()
	return h.Sum64(), true
}

// A stream is a rule's state of chance.
type stream struct {
	random    *rand.Rand
	burstLeft int
}

// follow points the rule at the stream of the flow with that name.
func (r *liveRule) follow(name uint64) {
	if r.stream = r.streams[name]; r.stream != nil {
		return
	}
	if r.streams == nil {
		r.streams = make(map[uint64]*stream)
	}
	r.stream = &stream{random: rand.New(rand.NewPCG(r.seed, name))}
	r.streams[name] = r.stream
}
