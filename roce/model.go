package roce

import (
	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/wire"
)

// defaultModel returns the model of a device that is given none.
func defaultModel() *adapter.Model {
	return &adapter.Model{
		Name: "the device", MTU: wire.MaxMTU,
		QPs: MaxQPs, Regions: MaxKeys, Windows: MaxKeys, Groups: MaxGroups, GroupQPs: MaxGroupQPs,
		SendDepth: MaxQueueDepth, Spans: MaxSpans, ReadSpans: MaxSpans, Inline: MaxInline, DatagramInline: MaxInline,
		ReadDepth: MaxReadDepth, PeerReadDepth: MaxReadDepth, RegionSize: 1<<64 - 1, MessageSize: MaxMessage,
		AckInterval: ackInterval,
	}
}

// missing names the feature that a request with the opcode needs, if the model lacks it.
func missing(m *adapter.Model, code wire.Opcode) string {
	switch {
	case m.NoAtomics && (code == wire.RCCompareSwap || code == wire.RCFetchAdd):
		return "atomics"
	case m.NoFlush && code == wire.RCFlush:
		return "FLUSH"
	case m.NoAtomicWrite && code == wire.RCAtomicWrite:
		return "ATOMIC WRITE"
	}
	return ""
}

// checkAgainst refuses a request that is well formed, but beyond the model.
func checkAgainst(m *adapter.Model, r *SendRequest) error {
	if feature := missing(m, r.Op.operation().only); feature != "" {
		return m.Lacks(feature)
	}
	if r.Op == RequestRead {
		return m.AtMost("the number of spans in a READ", len(r.Spans), m.ReadSpans)
	}
	return nil
}

// spoil fills the undefined fields of a failed completion. A send's look like a receive's, and the
// reverse, so that a program that trusts them goes wrong every time.
func (c *Completion) spoil() {
	const junk = 0x5a5a5a5a
	c.Op = ^c.Op&OpRecv | junk&0x7f
	c.Len, c.Imm, c.SrcQPN, c.HasImm = junk, junk, junk, true
}
