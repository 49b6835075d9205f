package roce

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// A Model holds the limits and habits of one kind of adapter. Start from [DefaultModel].
type Model struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	// Name stands for the device in the sentence of a refusal.
	Name string

	// Limits. Apart from SendDepth, none may be above the default.
	MTU                      int // the largest path MTU, whatever the link could carry
	QPs, Regions, Windows    int
	Groups, GroupQPs         int
	SendDepth                int
	Spans, ReadSpans         int // in a send request, and in a READ
	Inline, DatagramInline   int
	ReadDepth, PeerReadDepth int
	RegionSize, MessageSize  uint64

	// Missing features.
	NoUC, NoSQD, NoAtomics, NoFlush, NoAtomicWrite bool

	JunkInFailures      bool // a failed completion has junk in the fields that libibverbs leaves undefined
	LongDatagramFails   bool // a datagram above the MTU fails with LocalLengthError, and is not just dropped
	ShortReceiveFails   bool // a datagram fails a receive that is too short, and is not just dropped
	RoundsReadDepth     bool // the requester too rounds its READ depth up to a power of two
	NoDepthDeniesAccess bool // a responder with a READ depth of 0 reports an access error
	NarrowRetryCounts   bool // a lenient QP keeps the low 3 bits of its retry counts
	RefusesPKeyIndex    bool // even a lenient QP refuses a P_Key index above 0
	RefusesLargeMTU     bool // even a lenient QP refuses a path MTU above the link's

	AckInterval       int  // the most packets of a message that go without asking for an ACK
	AcksOnlyWhenAsked bool // and not at the end of every message
	AcksEach          bool // each packet that asks gets an ACK of its own
}

// DefaultModel returns the model of a device whose [Config] names none.
func DefaultModel() *Model {
	return &Model{
		Name: "the device", MTU: wire.MaxMTU,
		QPs: MaxQPs, Regions: MaxKeys, Windows: MaxKeys, Groups: MaxGroups, GroupQPs: MaxGroupQPs,
		SendDepth: MaxQueueDepth, Spans: MaxSpans, ReadSpans: MaxSpans, Inline: MaxInline, DatagramInline: MaxInline,
		ReadDepth: MaxReadDepth, PeerReadDepth: MaxReadDepth, RegionSize: 1<<64 - 1, MessageSize: MaxMessage,
		AckInterval: ackInterval,
	}
}

func (m *Model) check() error {
	if m.AckInterval < 1 || m.MTU < wire.MinMTU || m.QPs > MaxQPs || max(m.ReadDepth, m.PeerReadDepth) > MaxReadDepth || m.MessageSize > MaxMessage {
		return refusal.Invalid("the model has an ACK interval below 1, an MTU below 256, or a limit above the default: start from DefaultModel")
	}
	return nil
}

// atMost refuses a value beyond one of the model's limits.
func (m *Model) atMost(name string, value, limit int) error {
	if value < 0 || value > limit {
		return refusal.Invalid("%s is %d: it must be from 0 to %d, the limit of %s", name, value, limit, m.Name)
	}
	return nil
}

// room refuses one more object, given how many there are.
func (m *Model) room(objects string, count, limit int) error {
	switch {
	case limit == 0:
		return m.lacks(objects)
	case count >= limit:
		return refusal.New(syscall.ENOMEM, "%s has its limit of %d %s", m.Name, limit, objects)
	}
	return nil
}

func (m *Model) lacks(what string) error {
	return refusal.New(syscall.EOPNOTSUPP, "%s has no %s", m.Name, what)
}

// missing names the feature that a request with the opcode needs, if the model lacks it.
func (m *Model) missing(code wire.Opcode) string {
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

// checkRequest refuses a request that is well formed, but beyond the model.
func (m *Model) checkRequest(r *SendRequest) error {
	if feature := m.missing(r.Op.operation().only); feature != "" {
		return m.lacks(feature)
	}
	if r.Op == RequestRead {
		return m.atMost("the number of spans in a READ", len(r.Spans), m.ReadSpans)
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
