package sim

import (
	"bytes"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// The calls of verbs/cm block, so both ends would need a goroutine and no run
// would repeat. A run uses the events that those calls stand on.

// handshakeRepeat is just over the time after which a lost message is sent again.
const handshakeRepeat = 1100 * time.Millisecond

// A notice is an event of the connection manager that waits for the application.
type notice struct {
	backend.CMEvent
	end     *end
	request backend.CMID // with a ConnectRequest
}

func (h *host) engine() *soft.Engine { return inside.Of(h.device).Backend().(*soft.Engine) }

// dial starts the handshake of a pair.
func (r *run) dial(active, passive *end) {
	p := active.pair
	options := cm.Options{MTU: p.MTU, AckTimeout: uint8(bits.Len64(uint64((p.Timeout - 1) / wire.AckTimeout(0))))}
	addr := netip.AddrPortFrom(passive.addr(), uint16(1024+r.Pairs))
	check(active.qp.Init())
	check(passive.qp.Init())

	passive.listener = must(passive.host.engine().NewID(verbs.RC, options, func(backend.CMEvent) {}))
	check(passive.listener.Listen(addr, 4, func(id backend.CMID, params cm.Params) func(backend.CMEvent) {
		r.notices = append(r.notices, notice{backend.CMEvent{Kind: cm.ConnectRequest, Params: params}, passive, id})
		return r.reporter(passive, id)
	}))
	active.id = must(active.host.engine().NewID(verbs.RC, options, r.reporter(active, nil)))
	active.id.Guard(inside.Of(active.qp).Backend())
	check(active.id.Resolve(netip.Addr{}, addr))
	check(active.id.Connect(active.params()))
}

func (r *run) reporter(e *end, request backend.CMID) func(backend.CMEvent) {
	return func(event backend.CMEvent) { r.notices = append(r.notices, notice{event, e, request}) }
}

func (e *end) greeting() []byte { return fmt.Appendf(nil, "%s, QP %#06x", e.Name, e.qp.Number()) }

func (e *end) params() cm.Params {
	p := e.pair
	return cm.Params{
		QPN: e.qp.Number(), Private: e.greeting(), SRQ: p.SRQ, Retry: uint8(p.Retries), RNRRetry: uint8(p.RNRRetries),
		ResponderResources: uint8(p.ReadDepth), InitiatorDepth: uint8(p.ReadDepth),
	}
}

// noteEndings tells the model of the notices that break a QP. It goes with the completions that those caused.
func (r *run) noteEndings() {
	for _, n := range r.notices {
		e := n.end
		r.tracef("  %s: connection manager: %v", e.Name, n.Kind)
		switch n.Kind {
		case cm.ConnectRequest:
			if e.Asked() {
				e.id = n.request
				e.id.Claim()
			}
		case cm.Rejected, cm.Disconnected, cm.Unreachable:
			if n.request == nil || n.request == e.id {
				e.Ended(fmt.Sprint(n.Kind, ", ", n.Reason, ", ", n.Err), n.Kind == cm.Unreachable)
			}
		}
	}
}

// answerNotices takes each handshake a step further.
func (r *run) answerNotices() {
	notices := r.notices
	r.notices = nil
	for _, n := range notices {
		e := n.end
		if (n.Kind == cm.ConnectRequest || n.Kind == cm.ConnectResponse) && !bytes.HasPrefix(n.Params.Private, e.peer.greeting()) {
			violatef("%s: the peer's private data is %q", e.Name, n.Params.Private)
		}
		switch {
		case n.request != nil && n.request != e.id:
			check(n.request.Close())
		case e.Down():
			e.hangUp()
		case n.Kind == cm.ConnectRequest:
			e.id.Guard(inside.Of(e.qp).Backend())
			check(e.id.Accept(e.params()))
			e.advanceTo(verbs.StateRTR)
		case n.Kind == cm.ConnectResponse:
			e.advanceTo(verbs.StateRTR)
			check(e.id.Establish())
			fallthrough
		case n.Kind == cm.Established:
			e.advanceTo(verbs.StateRTS)
			e.Established()
			e.ready = true
		}
	}
}

// advanceTo makes a transition with what the handshake has agreed.
func (e *end) advanceTo(state verbs.State) {
	a, mask, err := e.id.QPAttr(roce.State(state))
	check(err)
	a.MinRNRTimer = 1
	for wire.RNRDelay(a.MinRNRTimer) < e.pair.RNRDelay && a.MinRNRTimer < 31 {
		a.MinRNRTimer++
	}
	check(inside.Of(e.qp).Backend().Modify(a, mask))
}

// hangUp leaves the connection, if the connection manager made it.
func (e *end) hangUp() {
	for _, id := range []backend.CMID{e.id, e.listener} {
		if id != nil {
			check(id.Close())
			e.Leave()
		}
	}
}

func (e *end) connecting() bool { return !e.ready && !e.Down() && (e.id != nil || !e.peer.Down()) }

// awaitHandshake gives a handshake the time for its three messages, and for one to be lost.
func (r *run) awaitHandshake(e *end) {
	trip := r.scenario.Latency
	for _, pause := range []time.Duration{trip, trip, trip, 2 * time.Millisecond, 2 * time.Millisecond, handshakeRepeat, trip, trip} {
		if !e.connecting() {
			return
		}
		r.network.Advance(pause)
		r.collect()
	}
}
