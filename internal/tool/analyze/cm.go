package analyze

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// How much of a message that the sniffer cut must be there for it to be of use.
const (
	cmThroughQPN = 24 + 36
	cmThroughPSN = 24 + 48
	cmThroughAll = 24 + 96
)

// A handshakeKey is one side's name for a connection: the path that it sends on, and its ID.
type handshakeKey struct {
	path *path
	id   uint32
}

// A handshake is one exchange of the connection manager.
type handshake struct {
	path  *path // from the active side
	first clue  // the REQ; the frame is 0 if it was not seen

	service   wire.ServiceID
	protocol  Protocol
	queue     int // of NVMe-oF
	transport wire.Transport
	qp        uint32 // the active side's
	psn       wire.PSN
	hasPSN    bool
	mtu       int
	timeout   time.Duration
	size      int

	// A second sending has the first's transaction ID, and passes the same point of capture.
	tid                 uint64
	vantage, repVantage uint32
	reqPSN, repPSN      wire.PSN // of the packets that carried the latest sendings

	repeats            []clue // of the REQ
	lastAt             time.Duration
	repDue             time.Duration // when the passive side last had cause to send its REP
	answered, rejected bool
	answerLost         bool  // the REQ was repeated although the capture holds an answer
	ready              bool  // the RTU was sent
	toPassive          *lane // set by the REP
	closedAt           int64 // the frame of the first DREQ
	closedTime         time.Duration
}

// sortCM follows the connection manager in the first stage, since it makes and pairs lanes.
func (a *Analyzer) sortCM(p *sighting) {
	var whole [wire.MADLen]byte
	m := new(wire.CMMessage)
	if copy(whole[:], p.Payload) < cmThroughQPN || p.PayloadLen < wire.MADLen || m.Decode(whole[:]) != nil {
		return
	}
	p.cm = m
	pa := p.path
	pa.numbersCM, pa.sentCM, pa.cmPSN = pa.numbersCM || pa.sentCM && p.PSN != pa.cmPSN, true, p.PSN
	defer func() { m.Private, m.Info = nil, nil }()
	if a.report.profile != nil && len(p.Payload) >= cmThroughAll {
		a.report.profile.noteCM(m)
	}
	mine, theirs := handshakeKey{p.path, m.LocalID}, handshakeKey{p.path.reverse, m.RemoteID}
	if m.Kind == wire.CMSIDRRep {
		theirs.id = m.LocalID
	}
	h := a.handshakes[theirs]
	switch m.Kind {
	case wire.CMReq, wire.CMSIDRReq:
		a.sortReq(p, mine)
		return
	case wire.CMRej, wire.CMSIDRRep:
		if h == nil {
			h = a.handshakes[mine]
		}
		if h == nil {
			h = a.newHandshake(theirs)
		}
		if h != nil && (m.Kind == wire.CMRej || m.Result != wire.SIDRSuccess) {
			h.reject(p)
		}
	case wire.CMRep:
		if h != nil {
			a.sortRep(p, h, mine)
		}
	case wire.CMRTU:
		if h != nil {
			h.ready = true
		}
	case wire.CMDReq:
		if h != nil && h.closedAt == 0 {
			h.closedAt, h.closedTime = p.frame, p.at
		}
	}
	if h == nil {
		return
	}
	if p.path.reverse == h.path && !p.lost() && !h.answered {
		h.answered, h.lastAt = true, p.at
		h.path.arrived(h.size)
	}
	if p.lane = h.toPassive; p.lane != nil && p.path != h.path {
		p.lane = p.lane.peer
	}
}

func (a *Analyzer) newHandshake(key handshakeKey) *handshake {
	if len(a.handshakes) >= maxHandshakes || len(a.requests) >= maxHandshakes {
		return nil
	}
	h := &handshake{path: key.path}
	a.handshakes[key] = h
	return h
}

func (a *Analyzer) sortReq(p *sighting, key handshakeKey) {
	m := p.cm
	if h := a.handshakes[key]; h != nil && h.first.frame != 0 && h.qp == m.QPN && h.psn == m.StartPSN && h.isRepeatedBy(m) {
		// No connection manager repeats itself within its shortest practical timeout.
		waiting := !h.answered || !h.ready && m.TID == h.tid && p.Vantage == h.vantage
		if waiting && !p.path.isCopyOfCM(p, h.reqPSN) && p.at-h.lastAt > patience && len(h.repeats) < maxFrames {
			h.repeats, h.lastAt = append(h.repeats, clue{frame: p.frame, at: p.at}), p.at
			p.mark, h.answerLost = Timeout, h.answered
		}
		p.asks, h.repDue, h.reqPSN = h, p.at, p.PSN
		return
	}
	h := a.newHandshake(key)
	if h == nil {
		return
	}
	a.requests, p.asks = append(a.requests, h), h
	h.first, h.lastAt, h.size = clue{frame: p.frame, at: p.at}, p.at, p.Size
	h.service, h.transport, h.qp, h.psn = m.Service, m.Transport, m.QPN, m.StartPSN
	h.protocol, h.queue = protocolOf(m, len(p.Payload) == wire.MADLen)
	h.tid, h.vantage, h.reqPSN = m.TID, p.Vantage, p.PSN
	h.hasPSN = len(p.Payload) >= cmThroughPSN
	if m.Kind == wire.CMReq && len(p.Payload) >= cmThroughAll {
		if mtu := size.MTUBytes(m.MTU); mtu != 0 {
			h.mtu = mtu
		}
		h.timeout = wire.AckTimeout(m.Path.AckTimeout)
	}
}

// isCopyOfCM reports whether a message that came before with the given PSN is the other end's record of that
// sending, in a merged file. QP 1 gives a second sending a new PSN, but a homemade sender may not count.
func (pa *path) isCopyOfCM(p *sighting, before wire.PSN) bool {
	return p.PSN == before && (pa.numbersCM || pa.reverse.numbersCM || pa.doubling != nil)
}

// isRepeatedBy reports whether a REQ with the same ID, QP and PSN belongs to this exchange.
// One that comes after the end is the other end's record of it, in a merged file.
func (h *handshake) isRepeatedBy(m *wire.CMMessage) bool {
	return h.closedAt == 0 && !h.rejected || h.ready && m.TID == h.tid
}

func (a *Analyzer) sortRep(p *sighting, h *handshake, key handshakeKey) {
	switch {
	case h.first.frame != 0 && h.toPassive == nil && len(a.handshakes) < maxHandshakes:
		a.handshakes[key] = h
		h.repDue, h.repVantage, h.repPSN = p.at, p.Vantage, p.PSN
		a.connect(h, p)
	case h.toPassive != nil && p.cm.TID == h.tid && p.Vantage == h.repVantage && p.at-h.repDue > patience && !p.path.isCopyOfCM(p, h.repPSN):
		h.repeatedRep(p)
	}
}

// connect makes the two lanes that a REP agrees on. Each side names the first PSN that it will receive.
func (a *Analyzer) connect(h *handshake, rep *sighting) {
	if h.transport != wire.RC && h.transport != wire.UC {
		return
	}
	toPassive := a.agreedLane(h, h.path, rep.cm.QPN, rep.cm.StartPSN, true)
	toActive := a.agreedLane(h, h.path.reverse, h.qp, h.psn, h.hasPSN)
	if toPassive != nil && toActive != nil {
		h.toPassive, toPassive.handshake, toActive.handshake = toPassive, h, h
		join(toPassive, toActive, ByCM)
	}
}

func (a *Analyzer) agreedLane(h *handshake, pa *path, qp uint32, start wire.PSN, hasStart bool) *lane {
	// A capture may hold the first packets ahead of the REP.
	l := pa.lanes[qp]
	if l == nil || l.peer != nil || l.lastAt < h.first.at || l.hasRequests && l.base != start {
		l = a.newLane(pa, qp, h.transport)
	}
	if l != nil && !l.hasRequests {
		l.base, l.start, l.hasStart = start, start, hasStart
	}
	return l
}

// repeatedRep reports a REP that the passive side's own timer sent again.
func (h *handshake) repeatedRep(p *sighting) {
	const variant = "rep"
	pa := h.path
	if f := pa.findings.add(CMRetry, variant, p); f != nil {
		f.say("%s had to accept the connection from %s for %v again", pa.to(), pa.from(), h.service).
			because("the REP or the RTU that confirms it was lost, or the program that asked was slow to confirm").cite(h.first.frame)
	}
	pa.findings.find(CMRetry, variant).cost += p.at - h.repDue
	p.mark, h.repDue, h.repPSN = Timeout, p.at, p.PSN
}

func (h *handshake) reject(p *sighting) {
	if p.mark = Rejected; h.rejected {
		return
	}
	h.rejected = true
	what, why := "a connection", h.explainRejection(p.cm)
	if p.cm.Kind == wire.CMSIDRRep {
		what, why = "a look-up", p.cm.Result.String()
	}
	if h.first.frame != 0 {
		what = fmt.Sprintf("%s for %v", what, h.service)
	}
	if h.protocol != "" {
		what += fmt.Sprintf(" (%s)", h.protocol)
	}
	if f := p.path.findings.add(CMReject, what+why, p); f != nil {
		f.say("%s rejected %s with %s", p.path.from(), what, p.path.to()).because("%s", why).cite(h.first.frame)
	}
}

// conclude reports a request that had to be repeated.
func (h *handshake) conclude() {
	if len(h.repeats) == 0 {
		return
	}
	pa := h.path
	kind, cause := CMRetry, "the request or its answer was lost, or the listener's backlog was full"
	if !h.answered {
		kind, cause = NoResponse, pa.silence(h.size)
	} else if h.answerLost {
		cause = fmt.Sprintf("the capture holds an answer, so that was lost on its way on to %s, or came too late", pa.from())
	}
	if cause == "" {
		cause = fmt.Sprintf("%s has no RoCE device at that address, UDP port %d is blocked, or its listener's backlog is full", pa.to(), wire.Port)
	}
	if f := pa.findings.add(kind, h.service.String(), &sighting{frame: h.first.frame, at: h.first.at}); f != nil {
		f.say("%s had to ask %s for %v again", pa.from(), pa.to(), h.service).because("%s", cause)
		if kind == NoResponse {
			f.say("%s asked %s for %v %d times and got no answer", pa.from(), pa.to(), h.service, len(h.repeats)+1)
		}
		for _, repeat := range h.repeats {
			f.cite(repeat.frame)
		}
	}
	pa.findings.find(kind, h.service.String()).cost += h.lastAt - h.first.at
}
