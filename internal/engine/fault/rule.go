// Package fault parses fault rules and applies them to packets.
//
// A rule is one action and any number of selectors, such as "drop=2%" or
// "drop,op=ack,nth=3"; docs/reference/faults.md has the vocabulary. An [Injector] does no
// I/O and reads no clock, so the same rules, seed, packets and times always
// give the same result.
package fault

import (
	"math"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/wire"
)

type action uint8

const (
	drop action = iota + 1
	dup
	reorder
	corrupt
	delay
	ecn
	rate
	down
	rnr
	accessError
	qpFailure
	deviceFailure
)

// An Outcome is what a rule orders the engine to do with a packet that is otherwise good.
type Outcome uint8

// The outcomes, from the mildest. Where rules disagree, the gravest wins.
const (
	None          Outcome = iota
	RNR                   // answer as if no receive were posted
	AccessError           // answer as if the key were wrong
	QPFailure             // move the packet's QP to the error state
	DeviceFailure         // fail the whole device
)

func (a action) outcome() Outcome {
	if a < rnr {
		return None
	}
	return RNR + Outcome(a-rnr)
}

// An interval is a range of whole numbers. The zero value holds them all.
type interval struct {
	set         bool
	first, last uint64
}

func (i interval) holds(n uint64) bool { return !i.set || i.first <= n && n <= i.last }

// A span is a stretch of time that may repeat. Times count from when the rule was set.
type span struct {
	after  time.Duration
	length time.Duration // 0: for ever
	every  time.Duration // 0: once
}

// at reports whether t is in the span, how often the span has begun by then,
// and when it next begins or ends.
func (s span) at(t time.Duration) (inside bool, begun uint64, next time.Duration) {
	switch {
	case t < s.after:
		return false, 0, s.after
	case s.length == 0:
		return true, 1, wire.Never
	}
	start, again := s.after, wire.Never
	if s.every > 0 {
		begun = uint64((t - s.after) / s.every)
		start += time.Duration(begun) * s.every
		again = later(start, s.every)
	}
	if end := later(start, s.length); t < end {
		return true, begun + 1, end
	}
	return false, begun + 1, again
}

// later adds two times that are not negative, and stops at [wire.Never].
func later(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-t) }

// A Rule is a parsed fault rule. It holds no state, so injectors may share it.
type Rule struct {
	text           string
	note, dropNote string

	action action
	time   time.Duration // of delay and down
	jitter time.Duration
	gap    int   // packets that overtake a reordered one
	rate   int64 // bits a second
	queue  int64 // bytes that may wait for the rate

	onlyIn, onlyOut       bool
	peer, src, dst        netip.Prefix
	ops                   []class
	qp, psn, attempt, nth interval
	span                  span
	chance                float64
	burst                 int

	readsHeaders bool // some selector needs a packet that can be decoded
	byClock      bool // a down rule that no packet sets off
}

// String returns the rule as it was written, less any spaces.
func (r *Rule) String() string { return r.text }

// LongestHold returns how long the rule's delay or queue can hold a packet back.
func (r *Rule) LongestHold() time.Duration {
	switch r.action {
	case delay:
		return r.time + r.jitter
	case rate:
		return time.Duration(r.queue * 8 * int64(time.Second) / r.rate)
	}
	return 0
}

// NeedsDevice reports whether the rule means something only at a device: it
// has a direction, takes the port down or forces an outcome.
func (r *Rule) NeedsDevice() bool { return r.onlyIn || r.onlyOut || r.action >= down }

// matches applies the selectors that keep no state. t counts from when the rule was set.
func (r *Rule) matches(t time.Duration, way way, p *view) bool {
	if r.byClock || way == inbound && r.onlyOut || way == outbound && r.onlyIn {
		return false
	}
	if inside, _, _ := r.span.at(t); !inside {
		return false
	}
	if !r.readsHeaders {
		return true
	}
	return p.valid && r.matchesAddresses(way, p) && r.matchesOpcode(p) &&
		r.qp.holds(uint64(p.DestQP)) && r.psn.holds(p.position) && r.attempt.holds(p.attempt)
}

func (r *Rule) matchesAddresses(way way, p *view) bool {
	if r.src.IsValid() && !r.src.Contains(p.Src) || r.dst.IsValid() && !r.dst.Contains(p.Dst) {
		return false
	}
	return !r.peer.IsValid() || way != outbound && r.peer.Contains(p.Src) || way != inbound && r.peer.Contains(p.Dst)
}

func (r *Rule) matchesOpcode(p *view) bool {
	op := p.Opcode
	switch r.action {
	case rnr:
		takesReceive := op.Has(wire.IsSend) && op.Has(wire.IsFirst) || op.Has(wire.IsWrite) && op.Has(wire.HasImm)
		if op.Transport() != wire.RC || !takesReceive {
			return false
		}
	case accessError:
		if op.Transport() != wire.RC || !op.Has(wire.HasRETH|wire.HasAtomicETH) {
			return false
		}
	case qpFailure:
		if p.DestQP == wire.ManagementQPN {
			return false
		}
	}
	for _, is := range r.ops {
		if is(p) {
			return true
		}
	}
	return len(r.ops) == 0
}
