// Package adapter holds the part of an adapter's profile that the transport enforces.
package adapter

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A Model holds the limits and habits of one kind of adapter.
type Model struct {
	// Name stands for the device in the sentence of a refusal.
	Name string

	// Limits. Apart from SendDepth, none may be above the constants of package roce.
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

// AtMost refuses a value beyond one of the model's limits.
func (m *Model) AtMost(name string, value, limit int) error {
	if value < 0 || value > limit {
		return refusal.Invalid("%s is %d: it must be from 0 to %d, the limit of %s", name, value, limit, m.Name)
	}
	return nil
}

// Room refuses one more object, given how many there are.
func (m *Model) Room(objects string, count, limit int) error {
	switch {
	case limit == 0:
		return m.Lacks(objects)
	case count >= limit:
		return refusal.New(syscall.ENOMEM, "%s has its limit of %d %s", m.Name, limit, objects)
	}
	return nil
}

// Lacks refuses what the adapter does not have.
func (m *Model) Lacks(what string) error {
	return refusal.New(syscall.EOPNOTSUPP, "%s has no %s", m.Name, what)
}
