package verbs_test

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

func (e *end) datagram(path verbs.Path, qpn, qkey uint32, size int) {
	e.t.Helper()
	e.do(verbs.Send(e.mr.Slice(0, size)).To(try(e.pd.CreateAH(path))(e.t), qpn, qkey), verbs.Success)
}

func TestDatagramsAndReplies(t *testing.T) {
	a, b := newRig(t).pair(verbs.UD)
	for _, addr := range b.dev.Info().Addrs {
		if addr.IsLinkLocalUnicast() {
			continue
		}
		b.postRecv(1, 5000, 7000)
		a.datagram(verbs.Path{Dst: addr}, b.qp.Number(), testQKey, 101)
		c := b.received(1, verbs.GRHLen+101)
		equal(t, "the sender", c.SrcQPN, a.qp.Number())
		b.holds(5000+verbs.GRHLen, a.original[:101])

		back := try(verbs.ReplyPath(b.mr.Bytes()[5000:]))(t)
		equal(t, "the reply's source", back.Src, addr)
		a.postRecv(2, 5000, 7000)
		b.datagram(back, c.SrcQPN, testQKey, 0)
		a.received(2, verbs.GRHLen)
	}
}

func TestQKeys(t *testing.T) {
	a, b := newRig(t).pair(verbs.UD)
	path := verbs.Path{Dst: b.qp.Endpoint().Addr}
	b.postRecv(1, 0, 100)
	a.datagram(path, b.qp.Number(), testQKey+1, 1)
	b.silent(b.recvCQ)
	a.datagram(path, b.qp.Number(), testQKey, 2)
	b.received(1, verbs.GRHLen+2)
}

func TestAQKeyWithItsTopBitSetStandsForTheSendersOwn(t *testing.T) {
	a, b := newRig(t).pair(verbs.UD)
	b.postRecv(1, 0, 100)
	a.datagram(verbs.Path{Dst: b.qp.Endpoint().Addr}, b.qp.Number(), 1<<31, 2)
	b.received(1, verbs.GRHLen+2)
}

func TestADatagramNeedsRoomForItsGRH(t *testing.T) {
	a, b := profileRig(t, "").pair(verbs.UD)
	b.postRecv(1, 0, 100)
	a.datagram(verbs.Path{Dst: b.qp.Endpoint().Addr}, b.qp.Number(), testQKey, 100)
	refused(t, b.expect(b.recvCQ, 1, verbs.LocalLengthError).Err(), verbs.LocalLengthError, "GRH")
}

func TestRxeDropsADatagramThatDoesNotFit(t *testing.T) {
	r := newRig(t)
	r.profile = "rxe" // which a system device ignores
	a, b := r.pair(verbs.UD)
	b.postRecv(1, 0, 100)
	a.datagram(verbs.Path{Dst: b.qp.Endpoint().Addr}, b.qp.Number(), testQKey, 100)
	a.datagram(verbs.Path{Dst: b.qp.Endpoint().Addr}, b.qp.Number(), testQKey, 60)
	b.received(1, 100) // the first was dropped, and left the receive to the second
}

func TestAnOversizeDatagramIsNotSent(t *testing.T) {
	a, b := newRig(t).pair(verbs.UD)
	b.postRecv(1, 0, 10000)
	a.datagram(verbs.Path{Dst: b.qp.Endpoint().Addr}, b.qp.Number(), testQKey, a.dev.Info().MTU+1)
	b.silent(b.recvCQ)
	refused(t, second(a.qp.PostSend(verbs.Send(verbs.Span{}))), syscall.EINVAL, "address handle")
}

func TestMulticast(t *testing.T) {
	r := newRig(t)
	sender, far := r.pair(verbs.UD)
	near := r.endIn(sender.pd, verbs.QPConfig{Transport: verbs.UD})
	ok(t, near.qp.Activate(testQKey))
	group := netip.MustParseAddr("239.1.2.3")
	members := []*end{sender, near, far}
	for _, e := range members {
		ok(t, e.qp.AttachMulticast(group))
		ok(t, e.qp.AttachMulticast(group))
		e.postRecv(1, 1000, 2000)
		e.postRecv(2, 1000, 2000)
	}
	sender.datagram(verbs.Path{Dst: group}, wire.MulticastQPN, testQKey, 64)
	for _, e := range members {
		e.received(1, verbs.GRHLen+64)
		e.holds(1000+verbs.GRHLen, sender.original[:64])
	}
	ok(t, far.qp.DetachMulticast(group))
	sender.datagram(verbs.Path{Dst: group}, wire.MulticastQPN, testQKey, 8)
	near.received(2, verbs.GRHLen+8)
	far.silent(far.recvCQ)
	refused(t, far.qp.AttachMulticast(far.qp.Endpoint().Addr), syscall.EINVAL, "not a multicast address")
	ok(t, near.qp.Close())
}
