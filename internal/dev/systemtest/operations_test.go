package systemtest

import (
	"encoding/binary"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A plan gathers the requests of one test, and what they should bring about.
type plan struct {
	from, to *end
	requests []verbs.SendRequest
	arrivals []verbs.Completion
	grhs     []int // where datagrams put their network headers
	unbound  []*verbs.MW
}

// A message is size bytes, at one offset in the requester's region and at another in the responder's.
type message struct{ near, far, size int }

func (m message) imm() uint32 { return 0xa1000000 + uint32(m.size) }

// word is the aligned place for an atomic operation.
func (m message) word() int { return m.far &^ 7 }

// An operation adds one message to a plan.
type operation struct {
	name       string
	transports []wire.Transport
	maxSize    int // 0 if it has no limit of its own
	has        func(verbs.DeviceInfo) bool
	add        func(*plan, message)
}

var (
	everywhere = []wire.Transport{verbs.RC, verbs.UC, verbs.UD}
	connected  = everywhere[:2]
	reliable   = everywhere[:1]
)

var operations = []operation{
	{name: "send", transports: everywhere, add: func(p *plan, m message) {
		p.post(verbs.Send(p.local(m)))
		p.receive(m, verbs.Completion{})
	}},
	{name: "send_imm", transports: everywhere, add: func(p *plan, m message) {
		p.post(verbs.Send(p.local(m)).WithImm(m.imm()))
		p.receive(m, verbs.Completion{HasImm: true, Imm: m.imm()})
	}},
	{name: "send_inline", transports: everywhere, maxSize: 64, add: func(p *plan, m message) {
		p.post(verbs.Send(verbs.Inline(p.from.bytes(m.near, m.size))))
		p.receive(m, verbs.Completion{})
	}},
	{name: "send_invalidate", transports: reliable, add: func(p *plan, m message) {
		mw, remote := p.bind(message{size: 1}, verbs.WindowType2)
		p.post(verbs.Send(p.local(m)).WithInvalidate(remote.Key))
		p.receive(m, verbs.Completion{})
		p.unbound = append(p.unbound, mw)
	}},
	{name: "write", transports: connected, add: func(p *plan, m message) {
		p.post(p.write(m, p.to.mr.Remote(m.far)))
	}},
	{name: "write_imm", transports: connected, add: func(p *plan, m message) {
		p.post(p.write(m, p.to.mr.Remote(m.far)).WithImm(m.imm()))
		p.expect(verbs.RecvRequest{}, verbs.Completion{Op: verbs.OpRecvWrite, Len: m.size, HasImm: true, Imm: m.imm()})
	}},
	{name: "write_gathered", transports: connected, add: func(p *plan, m message) {
		back, front := p.swapped(m)
		p.post(verbs.Write(p.local(back), p.to.mr.Remote(m.far)).WithSpans(p.local(front)))
		p.deliver(back)
		p.deliver(front)
	}},
	{name: "read", transports: reliable, add: func(p *plan, m message) {
		p.post(verbs.Read(p.local(m), p.to.mr.Remote(m.far)))
		p.fetch(m)
	}},
	{name: "read_scattered", transports: reliable, add: func(p *plan, m message) {
		back, front := p.swapped(m)
		p.post(verbs.Read(p.local(back), p.to.mr.Remote(m.far)).WithSpans(p.local(front)))
		p.fetch(back)
		p.fetch(front)
	}},
	{name: "write_and_read_window", transports: reliable, add: func(p *plan, m message) {
		_, remote := p.bind(m, verbs.WindowType1+verbs.WindowType(m.size%2))
		p.post(p.write(m, remote), verbs.Read(p.local(m), remote))
	}},
	{name: "fetch_add", transports: reliable, add: func(p *plan, m message) {
		m.far = 0 // all on one word, so that one that ran twice or out of turn shows
		addend := uint64(m.size+1) * 0x0102030405060708
		p.post(verbs.FetchAdd(p.from.mr.Slice(m.near, m.near+8), p.to.mr.Remote(m.word()), addend))
		p.store(m, p.fetchWord(m)+addend)
	}},
	{name: "compare_swap", transports: reliable, add: func(p *plan, m message) {
		m.far = 0
		old, miss := p.fetchWord(m), uint64(m.size%2)
		p.post(verbs.CompareSwap(p.from.mr.Slice(m.near, m.near+8), p.to.mr.Remote(m.word()), old+miss, old*3+1))
		if miss == 0 {
			p.store(m, old*3+1)
		}
	}},
	{name: "atomic_write", transports: reliable, has: func(i verbs.DeviceInfo) bool { return i.HasAtomicWrite }, add: func(p *plan, m message) {
		value := uint64(m.size+1) * 0x0102030405060708
		p.post(verbs.AtomicWrite(value, p.to.mr.Remote(m.word())))
		p.store(m, value)
	}},
	{name: "flush", transports: reliable, has: func(i verbs.DeviceInfo) bool { return i.HasFlush }, add: func(p *plan, m message) {
		remote := p.to.mr.Remote(m.far)
		p.post(p.write(m, remote), verbs.Flush(remote, uint32(m.size+1), verbs.FlushGlobal))
	}},
}

func (p *plan) post(requests ...verbs.SendRequest) { p.requests = append(p.requests, requests...) }

func (p *plan) local(m message) verbs.Span { return p.from.mr.Slice(m.near, m.near+m.size) }

// deliver and fetch move a message's bytes in the model.
func (p *plan) deliver(m message) { copy(p.to.want[m.far:], p.from.want[m.near:][:m.size]) }
func (p *plan) fetch(m message)   { copy(p.from.want[m.near:], p.to.want[m.far:][:m.size]) }

func (p *plan) fetchWord(m message) uint64 {
	p.fetch(message{m.near, m.word(), 8})
	return binary.NativeEndian.Uint64(p.to.want[m.word():])
}

func (p *plan) store(m message, value uint64) {
	binary.NativeEndian.PutUint64(p.to.want[m.word():], value)
}

func (p *plan) write(m message, remote verbs.Remote) verbs.SendRequest {
	p.deliver(m)
	return verbs.Write(p.local(m), remote)
}

// swapped cuts a message in two, of which the part that lies last at the requester travels first.
func (p *plan) swapped(m message) (back, front message) {
	cut := m.size / 3
	return message{m.near + cut, m.far, m.size - cut}, message{m.near, m.far + m.size - cut, cut}
}

// receive posts a receive of exactly the message's size, in two spans.
func (p *plan) receive(m message, want verbs.Completion) {
	start := m.far
	if p.to.qp.Config().Transport == verbs.UD {
		start -= verbs.GRHLen
		want.SrcQPN, p.grhs = p.from.qp.Number(), append(p.grhs, start)
	}
	cut, end := m.far+m.size/2, m.far+m.size
	want.Op, want.Len = verbs.OpRecv, end-start
	p.expect(verbs.Recv(p.to.mr.Slice(start, cut)).WithSpans(p.to.mr.Slice(cut, end)), want)
	p.deliver(m)
}

func (p *plan) expect(r verbs.RecvRequest, want verbs.Completion) {
	want.ID, want.QPN = uint64(len(p.arrivals)), p.to.qp.Number()
	try(p.to.qp.PostRecv(r.WithID(want.ID)))(p.to.t)
	p.arrivals = append(p.arrivals, want)
}

// bind opens a new window of the responder's on a message.
func (p *plan) bind(m message, kind verbs.WindowType) (*verbs.MW, verbs.Remote) {
	mw := try(p.to.pd.AllocMW(kind))(p.to.t)
	p.to.windows = append(p.to.windows, mw)
	request, remote := mw.Bind(p.to.mr.Slice(m.far, m.far+max(m.size, 1)), verbs.RemoteWrite|verbs.RemoteRead)
	p.to.send(p.from, request)
	return mw, remote
}

// carryOut posts the requests, and checks the completions and every byte at both ends.
func (p *plan) carryOut() {
	t := p.from.t
	// Where no ACK says that a WRITE has landed, a SEND behind it does.
	p.post(verbs.Send(verbs.Span{}))
	p.receive(message{far: regionSize}, verbs.Completion{})
	p.from.send(p.to, p.requests...)

	ctx := patient(t)
	for _, want := range p.arrivals {
		got := try(p.to.recvCQ.Next(ctx))(t)
		got.Invalidated, got.HasInvalidated = 0, false // rxe does not say: the binds below are the proof
		if got != want {
			t.Fatalf("received %+v, want %+v", got, want)
		}
	}
	for _, mw := range p.unbound {
		again, _ := mw.Bind(p.to.mr.All(), verbs.RemoteRead)
		p.to.send(p.from, again)
	}
	for _, at := range p.grhs {
		grh := p.to.bytes(at, verbs.GRHLen)
		if back := try(verbs.ReplyPath(grh))(t); back.Dst != p.from.addr || back.Src != p.to.addr {
			t.Errorf("the GRH leads back by %+v", back)
		}
		copy(p.to.want[at:], grh)
	}
	p.from.verify("requester")
	p.to.verify("responder")
}
