package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A StaticQP is an RC QP that is already connected to the peer's address, with one region that
// the peer may write. The cases overwrite the region's first 24 MTUs and its last 2.
type StaticQP struct {
	Addr      netip.Addr
	QPN       uint32
	PSN       wire.PSN // the first that it expects
	RemoteQPN uint32   // the QP that it answers to
	Region    verbs.Remote
	Length    uint64

	MTU       int  // the default is to find it with a READ
	ReadDepth int  // the default is 1
	Atomics   bool // the QP serves atomics; with Reset, they are tried anyway

	// Driver and Kernel, if set, select the known deviations.
	Driver, Kernel string

	// Reset, if set, puts the QP back as described here. The cases that break a QP need it.
	Reset func(context.Context) error
}

const (
	minStaticLength = 64
	needsAgent      = "the case needs an application beside the device, and a static target has none"
)

// staticAbilities are those that a QP can show on the wire alone.
var staticAbilities = []protocol.Ability{protocol.HasRC, protocol.CanServeWrite, protocol.CanServeRead, protocol.HasEmptyRDMA, protocol.CanServeAtomic}

// Static returns a target that needs no agent. It runs the cases in which the device is only a
// responder, and checks memory by READ at the end of each. It takes the peer's link over.
//
// A case must not leave the QP broken or in the middle of a message. So each is first
// rehearsed against an emulated softrdma QP, and its Run function is called twice.
func Static(qp StaticQP, peer wire.Link) (*Target, error) {
	if err := qp.check(); err != nil {
		return nil, errors.Join(err, peer.Close())
	}
	s := &static{StaticQP: qp, psn: qp.PSN}
	target, err := New(s, peer)
	if err == nil {
		target.static, target.maxSilent = s, 0 // it asks the QP itself whether that still works
	}
	return target, err
}

func (qp *StaticQP) check() error {
	switch {
	case !qp.Addr.IsValid():
		return errors.New("the static QP has no address")
	case qp.QPN <= wire.ManagementQPN || qp.QPN >= wire.MulticastQPN || qp.RemoteQPN <= wire.ManagementQPN || qp.RemoteQPN >= wire.MulticastQPN:
		return fmt.Errorf("the QP numbers are %#06x and %#06x, and each must be from 2 to 0xfffffe", qp.QPN, qp.RemoteQPN)
	case qp.PSN > wire.MaxPSN:
		return fmt.Errorf("the PSN %v has more than 24 bits", qp.PSN)
	case qp.Length < minStaticLength || qp.Length-1 > math.MaxUint64-qp.Region.Addr:
		return fmt.Errorf("the region has %d bytes at %#x: it needs at least %d, and must end below 2⁶⁴", qp.Length, qp.Region.Addr, minStaticLength)
	case qp.ReadDepth < 0 || qp.ReadDepth > math.MaxUint8:
		return fmt.Errorf("a READ depth is from 1 to 255, not %d", qp.ReadDepth)
	}
	return nil
}

// A static stands in for the agent of a [StaticQP]. As an agent it only keeps books.
// static_wire.go does the rest over the wire, between the cases.
type static struct {
	StaticQP
	understudy *Target // rehearses the cases
	isStandIn  bool    // this is an understudy's own QP

	probed, noRead, bigEndian bool

	psn    wire.PSN // the next that the QP expects
	msn    uint32
	known  bool      // psn, msn and the copies are right
	broken bool      // the next reset must run Reset
	copies []*region // of the region's start and, if it is long, of its end
	ends   []Buffer  // what the case has used of the region's end
}

// Info describes the QP as far as it has been probed.
func (s *static) Info() protocol.Info {
	depth := cmp.Or(s.ReadDepth, 1)
	return protocol.Info{
		Name: fmt.Sprintf("QP %#06x at %v", s.QPN, s.Addr), Driver: cmp.Or(s.Driver, "static"), Kernel: s.Kernel,
		Addrs: []netip.Addr{s.Addr}, MTU: cmp.Or(s.MTU, MTU), BigEndian: s.bigEndian, MaxQPs: 1, MaxReadDepth: depth,
		Abilities: slices.DeleteFunc(slices.Clone(staticAbilities), func(a protocol.Ability) bool {
			return a == protocol.CanServeRead && s.noRead || a == protocol.CanServeAtomic && !s.Atomics
		}),
		Fixed: protocol.Attr{
			Mask: verbs.AttrAccess | verbs.AttrMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN | verbs.AttrPeerReadDepth,
			Values: verbs.QPAttr{
				Access: FullAccess &^ verbs.LocalWrite, MTU: cmp.Or(s.MTU, MTU), DestQPN: s.RemoteQPN, RecvPSN: s.psn, PeerReadDepth: uint8(depth),
			},
		},
	}
}

// Call answers for the QP that exists already.
func (s *static) Call(ctx context.Context, c *protocol.Call) (*protocol.Reply, error) {
	switch c.Verb {
	case protocol.VerbReset:
		return &protocol.Reply{}, s.mend(ctx)
	case protocol.VerbCreateQP:
		return &protocol.Reply{Object: 1, QPN: s.QPN}, nil
	case protocol.VerbModify, protocol.VerbPoll:
		return &protocol.Reply{}, nil
	case protocol.VerbRegister:
		return &protocol.Reply{Unsupported: true, Error: s.tooShort()}, nil
	}
	return &protocol.Reply{Unsupported: true, Error: needsAgent}, nil
}

func (s *static) tooShort() string {
	return fmt.Sprintf("the case needs more memory than the region's %d bytes", s.Length)
}

func (s *static) mend(ctx context.Context) error {
	if !s.broken || s.Reset == nil {
		return nil
	}
	s.broken, s.known, s.psn = false, false, s.PSN
	if err := s.Reset(ctx); err != nil {
		return fmt.Errorf("the reset failed: %w", err)
	}
	return nil
}

// Close releases the understudy.
func (s *static) Close() error {
	if s.understudy == nil {
		return nil
	}
	return s.understudy.Close()
}

// begin readies the QP and its region for a case, or skips the case.
func (s *static) begin(t *T, c Case) {
	if !s.probed {
		s.prepare(t)
	}
	if !s.isStandIn {
		s.rehearse(t, c)
	}
	s.prepare(t)
	for _, r := range s.copies {
		r.t = t
	}
	misalignment := int(-s.Region.Addr & 7)
	t.arena, s.ends = Buffer{s.copies[0], misalignment, len(s.copies[0].want)}, nil
	t.ladder, t.packets, t.start = nil, nil, t.target.now()
}

// leave notes how a case has left the QP. If the case has ended early and there is no reset, it brings the QP into step.
func (s *static) leave(t *T) {
	if !t.injected || t.concluded && !t.refused {
		return
	}
	s.known, s.broken = false, true
	if s.Reset == nil && !t.refused {
		s.catchUp(t, t.qps[0])
	}
}

func (s *static) start(t *T, n int) Buffer {
	if n > t.arena.to {
		t.Skipf("%s", s.tooShort())
	}
	t.arena.from += (n + 7) &^ 7
	return Buffer{s.copies[0], 0, n}
}

func (s *static) end(t *T, n int) Buffer {
	last := s.copies[len(s.copies)-1]
	b := Buffer{last, len(last.want) - n, len(last.want)}
	if last == t.arena.region {
		t.arena.to = b.from
	}
	if b.from < 0 || t.arena.Len() < 0 {
		t.Skipf("%s", s.tooShort())
	}
	s.ends = append(s.ends, b)
	return b
}
