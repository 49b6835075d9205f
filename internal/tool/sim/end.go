package sim

import (
	"fmt"
	"net/netip"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

const (
	isReceive = 1 << 63 // in the ID of a request
	qkey      = 0x1234
	forever   = 7 // RNR retries

	remoteAccess = verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
)

var transports = map[model.Transport]wire.Transport{model.RC: verbs.RC, model.UC: verbs.UC, model.UD: verbs.UD}

// An end is a QP with its model.
type end struct {
	*model.End
	number  int
	pair    *Pair
	host    *host
	peer    *end
	qp      *verbs.QP
	exposed *verbs.MR
	ready   bool // it is connected, or has been
	closed  bool
	revoked bool         // the exposed region is closed
	buffers []registered // of its requests and receives
	window  window

	toPeer, toGroup *verbs.AH
	id, listener    backend.CMID
}

type registered struct {
	*model.Buffer
	mr *verbs.MR
}

// A window is an end's memory window of type 2, which the end binds and its peer invalidates.
type window struct {
	mw      *verbs.MW
	busy    bool   // from a bind until the invalidation has arrived
	binding uint64 // the ID of the request
	next    verbs.Remote
	remote  verbs.Remote // as the peer knows it
	valid   bool         // for the peer's next request
}

// connect makes both ends of a pair. It takes the QPs of their forerunners, if they had any.
func (r *run) connect(pair int) {
	a, b := r.newEnd(2*pair), r.newEnd(2*pair+1)
	a.peer, b.peer = b, a
	model.Pair(a.End, b.End)
	r.Pairs++
	if a.pair.CM && a.Transport == model.RC {
		r.dial(a, b)
		return
	}
	for _, e := range []*end{a, b} {
		if e.Transport == model.UD {
			e.activate()
		} else {
			check(e.qp.Connect(e.peer.endpoint(), e.options()))
		}
		e.ready = true
	}
}

func (r *run) newEnd(number int) *end {
	p := &r.scenario.Pairs[number/2]
	h := r.hosts[p.Devices[number%2]]
	e := &end{number: number, pair: p, host: h}
	size := 2 * r.scenario.Largest
	config := model.EndConfig{
		Name: fmt.Sprintf("end %d (%s)", number, p.Transport), Transport: p.Transport, Retries: p.Retries, RNRLimit: p.RNRRetries != forever,
		Receives: new(model.Queue), Exposed: r.model.NewBuffer(size, 1), Initial: r.data(size),
	}
	qp := verbs.QPConfig{Transport: transports[p.Transport], SendCQ: h.cq, SendDepth: p.SendDepth, RecvDepth: queueSize}
	if p.SRQ {
		config.Receives, qp.SRQ = &h.shared, h.srq
	}
	e.End = r.model.NewEnd(config)
	s := e.Exposed.Spans[0]
	e.exposed = own(h, must(h.pd.Register(e.Exposed.Memory[s.From:s.To], verbs.LocalWrite|remoteAccess|verbs.WindowBind|verbs.FlushGlobal)))
	if old := r.ends[number]; old != nil && !old.closed {
		e.qp = old.qp
	} else {
		e.qp = own(h, must(h.pd.CreateQP(qp)))
	}
	r.ends[number], h.ends[e.qp.Number()] = e, e
	return e
}

func (e *end) addr() netip.Addr {
	addrs := e.host.link.Link.Info().Addrs
	if e.pair.IPv6 {
		return addrs[1]
	}
	return addrs[0]
}

func (e *end) endpoint() verbs.Endpoint {
	return verbs.Endpoint{Addr: e.addr(), QPN: e.qp.Number(), PSN: wire.PSN(e.pair.PSNs[e.number%2]), MTU: e.pair.MTU}
}

// count turns a number of retries into an option, where 0 would mean the default.
func count(retries int) int {
	if retries == 0 {
		return verbs.NoRetries
	}
	return retries % forever
}

func (e *end) options() *verbs.ConnectOptions {
	p, local := e.pair, e.endpoint()
	return &verbs.ConnectOptions{
		Source: local.Addr, MTU: local.MTU, PSN: &local.PSN,
		Timeout: p.Timeout, RNRDelay: p.RNRDelay, ReadDepth: p.ReadDepth,
		Retries: count(p.Retries), RNRRetries: count(p.RNRRetries),
	}
}

func (e *end) activate() {
	group := netip.AddrFrom4([4]byte{239, 18, 0, byte(e.number / 2)})
	if e.pair.IPv6 {
		group = netip.AddrFrom16([16]byte{0xff, 0x0e, 15: byte(e.number / 2)})
	}
	check(e.qp.Activate(qkey))
	check(e.qp.AttachMulticast(group))
	e.toPeer = own(e.host, must(e.host.pd.CreateAH(verbs.Path{Dst: e.peer.addr()})))
	e.toGroup = own(e.host, must(e.host.pd.CreateAH(verbs.Path{Dst: group})))
}

func (e *end) completed(c verbs.Completion, status model.Status) {
	e.Completed(c.ID, status, sendOps[c.Op], c.Len)
	if w := &e.window; c.ID == w.binding && c.Status == verbs.Success {
		w.remote, w.valid = w.next, true
	}
}

func (e *end) received(c verbs.Completion, status model.Status) {
	a := model.Arrival{ID: c.ID &^ isReceive, Status: status, Op: receiveOps[c.Op], Len: c.Len, Imm: c.Imm, HasImm: c.HasImm}
	if c.HasInvalidated {
		a.Invalidated, e.window.busy = c.Invalidated, false
	}
	if c.Status == verbs.Success && e.Transport == model.UD && c.SrcQPN != e.peer.qp.Number() && c.SrcQPN != e.qp.Number() {
		violatef("%s: receive %d names QP %#06x as its sender", e.Name, a.ID, c.SrcQPN)
	}
	e.Received(a)
}
