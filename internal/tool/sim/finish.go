package sim

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/wire"
)

const (
	// packetLifetime is the longest that rules and queues can hold a packet back.
	packetLifetime = time.Second
	// patience is the virtual time in which all work must end once the faults have stopped.
	patience = 10 * time.Minute
)

// finish stops the faults, and demands that work ends, that new work succeeds and that nothing is left.
func (r *run) finish() {
	r.tracef("the faults stop")
	r.stopFaults()
	r.finishWork()
	r.network.Advance(packetLifetime)
	r.collect()
	r.model.Quiet()

	r.tracef("each end probes its peer")
	r.calm = true
	r.finishWork()
	r.network.Advance(packetLifetime)
	r.collect()
	r.model.Quiet()
	for _, e := range r.ends {
		if e.number%2 == 0 && !e.Down() && !e.peer.Down() {
			r.Survivors++
		}
	}
	r.demandIdle("with no work left")
	r.collect()

	r.tracef("all is flushed and closed")
	for _, e := range r.ends {
		if !e.closed {
			r.breakQP(e, nil)
		}
	}
	r.collect()
	r.model.Finish()
	r.judge()
	for _, e := range r.ends {
		e.hangUp()
	}
	for _, h := range r.hosts {
		h.release()
	}
	r.demandIdle("with no objects left")
	for i, h := range r.hosts {
		if c := h.engine().Census(); !h.closed && c != (soft.Census{}) {
			violatef("device %d still holds something: %+v", i, c)
		}
		check(h.device.Close())
	}
}

func (r *run) stopFaults() {
	check(r.network.SetFaults())
	r.network.Heal()
	for _, h := range r.hosts {
		if !h.closed {
			check(h.device.SetFaults())
		}
	}
}

// finishWork has each end post one more SEND, and plays a diligent application until all have ended.
func (r *run) finishWork() {
	unmarked := slices.Clone(r.ends)
	busy := func(e *end) bool { return e.Outstanding() > 0 || e.connecting() }
	for pause, start := 4*r.scenario.Latency, r.network.Now(); ; pause = min(2*pause+1, time.Second) {
		r.collect()
		for _, e := range r.ends {
			r.tend(e)
		}
		unmarked = slices.DeleteFunc(unmarked, func(e *end) bool {
			if e.Outstanding() == e.pair.SendDepth || e.connecting() {
				return false
			}
			r.postRequest(e, &Step{Do: Action(model.Send), Imm: true})
			return true
		})
		i := slices.IndexFunc(r.ends, busy)
		if i < 0 {
			return
		}
		if r.network.Now()-start > patience {
			violatef("%s: its handshake or its %d requests have not ended, %v after the faults stopped", r.ends[i].Name, r.ends[i].Outstanding(), patience)
		}
		r.network.Advance(pause)
	}
}

// tend restarts an end's send queue, and gives it a receive for each message that may come.
func (r *run) tend(e *end) {
	if e.closed {
		return
	}
	if e.Down() && !e.ready {
		e.hangUp()
	}
	r.resume(e, nil)
	want := 1 + e.peer.Outstanding()
	if e.pair.SRQ {
		want += 2 * len(r.ends) // each QP may hold one, and get a probe
	}
	for !e.Down() && e.Receives.Len() < want {
		r.postReceive(e, &Step{Size: r.scenario.Largest})
	}
}

func (r *run) demandIdle(when string) {
	r.network.Advance(patience)
	for i, h := range r.hosts {
		if !h.closed && h.link.next != wire.Never {
			violatef("device %d still has a timer %s", i, when)
		}
	}
}
