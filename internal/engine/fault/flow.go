package fault

import (
	"hash/crc32"
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

// Limits on what is remembered for the psn and attempt selectors.
const (
	maxFlows    = 4096 // a further flow replaces the oldest
	recentPSNs  = 2048 // of each flow
	maxAttempts = 255  // later attempts count as this one
)

// A flowKey names the packets that share one sequence of PSNs: a QP's requests, or the responses to them.
type flowKey struct {
	src, dst netip.Addr
	qp       uint32
	response bool
}

func (p *view) flow() flowKey { return flowKey{p.Src, p.Dst, p.DestQP, p.Opcode.Has(wire.IsResponse)} }

type flow struct {
	key  flowKey
	zero wire.PSN
	// seen holds a packet's name above the count of its attempts, at the name's low bits.
	seen *[recentPSNs]uint32
}

// A flowTable numbers packets within their flows.
type flowTable struct {
	countAttempts bool
	index         map[flowKey]int
	flows         []flow
	oldest        int
}

// number sets the packet's position and attempt.
func (t *flowTable) number(p *view) {
	if p.Opcode == wire.CNP {
		p.position, p.attempt = 0, 1
		return
	}
	f := t.find(p.flow(), p.PSN)
	p.position = uint64((p.PSN - f.zero) & wire.MaxPSN)
	if !t.countAttempts {
		return
	}
	if f.seen == nil {
		f.seen = new([recentPSNs]uint32)
	}
	name := p.name()
	slot := &f.seen[name%recentPSNs]
	if *slot>>8 != name {
		*slot = name << 8
	}
	if uint8(*slot) < maxAttempts {
		*slot++
	}
	p.attempt = uint64(uint8(*slot))
}

// name returns 24 bits that every attempt at a packet shares. That is its PSN, except that a
// connection management message takes a new PSN each time and keeps its contents.
func (p *view) name() uint32 {
	if isManagement(p) {
		return crc32.ChecksumIEEE(p.Payload) >> 8
	}
	return uint32(p.PSN)
}

func (t *flowTable) find(key flowKey, psn wire.PSN) *flow {
	i, ok := t.index[key]
	if ok {
		return &t.flows[i]
	}
	f := flow{key: key, zero: psn}
	if key.response {
		f.zero = t.firstRequest(key, psn)
	}
	if i = len(t.flows); i < maxFlows {
		t.flows = append(t.flows, f)
	} else {
		i, t.oldest = t.oldest, (t.oldest+1)%maxFlows
		delete(t.index, t.flows[i].key)
		t.flows[i] = f
	}
	t.index[key] = i
	return &t.flows[i]
}

// firstRequest returns the PSN that a new flow of responses counts from. The
// first ACK may cover many requests, and no packet names both QPs, so this is
// the nearest start, at or before psn, of the requests that went the other way.
func (t *flowTable) firstRequest(responses flowKey, psn wire.PSN) wire.PSN {
	best := -1
	for i := range t.flows {
		f := &t.flows[i]
		if f.key.response || f.key.qp == wire.ManagementQPN || f.key.src != responses.dst || f.key.dst != responses.src {
			continue
		}
		if d := psn.Sub(f.zero); d >= 0 && (best < 0 || d < best) {
			best = d
		}
	}
	return psn.Add(-max(best, 0))
}
