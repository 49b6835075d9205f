package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/verbs"
)

// actions carry out steps. One that does not suit the state of things does nothing.
var actions = map[Action]func(*run, *end, *Step){
	Action(model.Send): (*run).postRequest, Action(model.Write): (*run).postRequest, Action(model.Read): (*run).postRequest,
	Action(model.CompareSwap): (*run).postRequest, Action(model.FetchAdd): (*run).postRequest,
	Action(model.AtomicWrite): (*run).postRequest, Action(model.Flush): (*run).postRequest, Action(model.Bind): (*run).postRequest,
	postReceive: (*run).postReceive,

	wait: func(r *run, _ *end, step *Step) { r.network.Advance(step.Time) },
	poll: func(r *run, _ *end, _ *Step) {
		r.collect()
		r.model.CheckMemory()
	},

	networkFaults: func(r *run, _ *end, step *Step) { check(r.network.SetFaults(r.allow(step.Rules)...)) },
	deviceFaults: func(r *run, e *end, step *Step) {
		if !e.host.closed {
			check(e.host.device.SetFaults(r.allow(step.Rules)...))
			e.host.holdsBack = e.host.holdsBack || hazardsOf(step.Rules)&model.Disorder != 0
		}
	},
	partition: func(r *run, e *end, _ *Step) { r.network.Partition(e.host.link.Link) },
	heal:      func(r *run, _ *end, _ *Step) { r.network.Heal() },

	drain:         collected((*run).drain),
	resume:        collected((*run).resume),
	breakQP:       collected((*run).breakQP),
	disconnect:    collected((*run).disconnect),
	closeQP:       collected((*run).closeQP),
	reconnect:     collected((*run).reconnect),
	revokeBuffer:  collected((*run).revokeBuffer),
	revokeExposed: collected((*run).revokeExposed),
	closeDevice:   collected((*run).closeDevice),
}

// collected has the model catch up first, so that an action cannot excuse what came before it.
func collected(action func(*run, *end, *Step)) func(*run, *end, *Step) {
	return func(r *run, e *end, step *Step) {
		if r.collect(); !e.closed {
			action(r, e, step)
		}
	}
}

var hazards = map[string]model.Hazard{
	"dup": model.Duplication, "reorder": model.Disorder, "delay": model.Disorder,
	"rate": model.Disorder | model.Slowness, "ecn": model.Slowness,
	"rnr": model.ForcedRNR, "access-error": model.ForcedAccessError,
	"qp-failure": model.ForcedFailure, "device-failure": model.ForcedFailure,
}

func hazardsOf(rules []string) (all model.Hazard) {
	for _, rule := range rules {
		for term := range strings.FieldsSeq(strings.NewReplacer(",", " ", "_", "-").Replace(strings.ToLower(rule))) {
			word, value, _ := strings.Cut(term, "=")
			all |= hazards[word]
			if d, _ := time.ParseDuration(value); word == "delay" && d > minTimeout/32 {
				all |= model.Slowness
			}
		}
	}
	return all
}

// allow tells the model what the rules may do.
func (r *run) allow(rules []string) []string {
	r.model.Allow(hazardsOf(rules))
	return rules
}

func (e *end) state() verbs.State { return must(e.qp.Query()).State }

func (r *run) drain(e *end, _ *Step) {
	if e.state() == verbs.StateRTS {
		check(e.qp.SetState(verbs.StateSQD))
	}
}

func (r *run) resume(e *end, _ *Step) {
	if state := e.state(); state == verbs.StateSQD || state == verbs.StateSQE {
		check(e.qp.SetState(verbs.StateRTS))
		e.Resume()
	}
}

func (r *run) breakQP(e *end, _ *Step) {
	check(e.qp.SetState(verbs.StateError))
	e.Break()
}

func (r *run) disconnect(e *end, _ *Step) {
	r.breakQP(e, nil)
	e.hangUp()
}

func (r *run) closeQP(e *end, _ *Step) {
	e.hangUp()
	check(e.qp.Close())
	e.closed = true
	e.Destroy()
}

// reconnect uses both QPs again, with the same PSNs, once their old packets are gone.
func (r *run) reconnect(e *end, _ *Step) {
	both := []*end{e, e.peer}
	if e.peer.host.closed {
		return
	}
	for _, e := range both {
		e.hangUp()
		if !e.closed {
			check(e.qp.SetState(verbs.StateReset))
		}
		e.Destroy()
	}
	r.stopFaults()
	r.network.Advance(packetLifetime)
	r.collect()
	if e.host.failed || e.peer.host.failed {
		r.closeQP(e, nil)
		r.closeQP(e.peer, nil)
		return
	}
	r.connect(e.number / 2)
}

// revokeBuffer closes the region of a recent request or receive.
func (r *run) revokeBuffer(e *end, step *Step) {
	if n := len(e.buffers); n > 0 {
		e.buffers[n-1-step.Offset%n].revoke()
	}
}

func (r *run) revokeExposed(e *end, _ *Step) {
	if e.window.mw == nil {
		check(e.exposed.Close())
		e.revoked = true
		e.RevokeExposed()
	}
}

func (r *run) closeDevice(at *end, _ *Step) {
	// Closing sends what is ready, which between two of its own QPs would complete unseen.
	r.network.Advance(0)
	r.collect()
	h := at.host
	ends := slices.DeleteFunc(slices.Clone(r.ends), func(e *end) bool { return e.host != h })
	for _, e := range ends {
		e.Leave()
	}
	check(h.device.Close())
	h.closed = true
	if h.holdsBack {
		r.model.Harm() // what its rules still held is lost, and no recorder sees that
	}
	r.notices = slices.DeleteFunc(r.notices, func(n notice) bool { return n.end.host == h })
	for _, e := range ends {
		e.closed = true
		e.Destroy()
	}
}
