package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/wire"
)

// minTimeout is longer than any answer takes on a network without the hazard of slowness.
const minTimeout = 16 * time.Millisecond

// A generator draws a scenario. It first draws how common each kind of step is,
// because a bug that needs many of one kind hides in an even mix.
type generator struct {
	*rand.Rand
	scenario *Scenario
	requests []model.Op // for RC, repeated by weight

	// Chances, in percent.
	pauses, late, flaws, teardowns, unsignaled int
	forced                                     bool
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// Generate returns the scenario of a seed.
func Generate(seed uint64) *Scenario {
	s := &Scenario{Version: formatVersion, Seed: seed}
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0x73696d)), scenario: s}
	g.drawNetwork()
	for range pick(g, 1, 1, 1, 2, 2, 3, 5) {
		s.Pairs = append(s.Pairs, g.pair())
	}
	g.drawHabits()
	if g.chance(85) {
		g.changeFaults()
	}
	steps := 4 + g.IntN(pick(g, 20, 40, 80))
	if s.Largest > 16<<10 {
		steps = min(steps, 12)
	}
	for range steps {
		g.step()
	}
	return s
}

func (g *generator) drawNetwork() {
	s := g.scenario
	s.Devices = pick(g, 1, 2, 2, 2, 2, 3)
	s.Latency = pick[time.Duration](g, 1, 5, 5, 50, 300) * time.Microsecond
	s.Window = pick(g, 0, 0, 2<<10, 8<<10, 32<<10)
	s.Largest = pick(g, 64, 300, 1000, 1024, 1024, 2500, 2500, 4096, 9000)
	if g.chance(1) {
		s.Largest = pick(g, 20000, 70000, maxLargest)
	}
	if g.chance(20) {
		s.Rate, s.Queue, s.ECN = pick[int64](g, 1e9, 25e9), pick(g, 8<<10, 32<<10, 256<<10), g.chance(50)
	}
}

func (g *generator) pair() Pair {
	s := g.scenario
	p := Pair{
		Transport: pick(g, model.RC, model.RC, model.RC, model.RC, model.UC, model.UD),
		IPv6:      g.chance(30), SRQ: g.chance(20), MTU: pick(g, 256, 256, 256, 512, 1024, 4096),
		SendDepth: pick(g, 1, 2, 5, 16, 64, 64), ReadDepth: pick(g, 1, 1, 2, 3, 16),
		Timeout:  pick(g, minTimeout, 4*minTimeout),
		RNRDelay: pick[time.Duration](g, 640, 2560, 10240, 40960) * time.Microsecond,
		Retries:  pick(g, 0, 1, 3, 7, 7, 7, 7, 7, 7, 7), RNRRetries: pick(g, 0, 2, 6, 7, 7, 7, 7, 7),
	}
	p.CM = p.Transport == model.RC && g.chance(25)
	p.Devices[0] = g.IntN(s.Devices)
	if p.Devices[1] = (p.Devices[0] + 1) % s.Devices; g.chance(10) {
		p.Devices[1] = p.Devices[0]
	}
	for i := range p.PSNs {
		// The wrap and the middle of the number space are where comparisons go wrong.
		p.PSNs[i] = uint32(wire.PSN(pick(g, 0, 0, 1<<23, g.Uint32())).Add(-g.IntN(40)))
	}
	return p
}

func (g *generator) drawHabits() {
	g.requests = []model.Op{model.Send, model.Write, model.Read}
	for _, op := range []model.Op{model.Send, model.Write, model.Read, model.Read, model.CompareSwap, model.FetchAdd, model.AtomicWrite, model.Flush, model.Bind} {
		for range pick(g, 0, 0, 1, 2, 5) {
			g.requests = append(g.requests, op)
		}
	}
	g.pauses, g.late, g.unsignaled = pick(g, 5, 20, 50), pick(g, 0, 0, 10, 50), pick(g, 0, 30, 90)
	g.flaws, g.teardowns, g.forced = pick(g, 0, 0, 0, 2, 6), pick(g, 0, 0, 3, 8), g.chance(15)
}

func (g *generator) add(step Step) { g.scenario.Steps = append(g.scenario.Steps, step) }

func (g *generator) end() int { return g.IntN(2 * len(g.scenario.Pairs)) }

func (g *generator) step() {
	switch {
	case g.chance(3):
		g.changeFaults()
	case g.chance(g.teardowns):
		g.add(Step{End: g.end(), Offset: g.IntN(8), Do: pick(g, drain, drain, resume, resume, breakQP, disconnect, disconnect, closeQP, reconnect, reconnect,
			revokeBuffer, revokeBuffer, revokeExposed, closeDevice)})
	case g.chance(g.late / 2):
		g.receive(g.end())
	default:
		g.request(g.end())
	}
	if !g.chance(g.pauses) {
		return
	}
	longest := pick(g, g.scenario.Latency, 3*g.scenario.Latency, 10*g.scenario.Latency, 2*time.Millisecond, 3*minTimeout)
	g.add(Step{Do: wait, Time: time.Duration(g.Int64N(int64(longest)))})
	if g.chance(60) {
		g.add(Step{Do: poll})
	}
}

func (g *generator) receive(end int) {
	step := Step{Do: postReceive, End: end, Size: g.scenario.Largest, ExtraSpans: pick(g, 0, 0, 1, 3)}
	if g.chance(g.flaws) {
		step.Size = g.IntN(step.Size)
	}
	g.add(step)
}

func (g *generator) request(end int) {
	s := g.scenario
	p := &s.Pairs[end/2]
	op := pick(g, g.requests...)
	if p.Transport == model.UD || p.Transport == model.UC && op != model.Write {
		op = model.Send
	}
	nearMTU := p.MTU*(1+g.IntN(4)) + g.IntN(3) - 1
	step := Step{
		Do: Action(op), End: end,
		Size:   min(pick(g, 0, g.IntN(9), g.IntN(maxInline+1), nearMTU, nearMTU, g.IntN(s.Largest), g.IntN(s.Largest), s.Largest), s.Largest),
		Offset: pick(g, 0, wordLen, g.IntN(s.Largest), s.Largest), ExtraSpans: pick(g, 0, 0, 1, 3),
		Imm: g.chance(30), Inline: g.chance(30), Unsignaled: g.chance(g.unsignaled), Fence: g.chance(8),
		Window: g.chance(30), Group: p.Transport == model.UD && g.chance(20),
	}
	if g.chance(g.flaws) {
		step.Flaw = pick(g, wrongKey, wrongRange, misaligned, closedMR)
	}
	if (op == model.Send || op == model.Write && step.Imm) && !g.chance(g.late) {
		g.receive(end ^ 1)
	}
	g.add(step)
}

func (g *generator) changeFaults() {
	step := Step{Do: pick(g, networkFaults, networkFaults, deviceFaults), End: g.end()}
	if g.scenario.Devices == 1 {
		step.Do = deviceFaults
	} else if g.chance(8) {
		step.Do = pick(g, partition, partition, heal)
		g.add(step)
		return
	}
	for range pick(g, 0, 1, 1, 2, 2, 3, 4) {
		step.Rules = append(step.Rules, g.rule(step.Do == deviceFaults))
	}
	g.add(step)
}

func (g *generator) rule(atDevice bool) string {
	delay := pick(g, g.scenario.Latency, 4*g.scenario.Latency, 4*g.scenario.Latency, 3*minTimeout)
	action := pick(g, "drop", "drop", "drop", "drop", "dup", "dup", "corrupt", "ecn", "reorder", fmt.Sprint("reorder,gap=", 2+g.IntN(8)),
		fmt.Sprintf("delay=%v,jitter=%[1]v", delay), fmt.Sprintf("delay=%v,jitter=%[1]v", delay), "rate=100mbit,queue=16k")
	switch {
	case !atDevice:
	case g.forced && g.chance(50):
		action = pick(g, "rnr", "rnr", "access-error", "qp-failure", "device-failure")
	case g.chance(8):
		action = fmt.Sprint("down=", delay)
	case g.chance(40):
		action += pick(g, ",dir=in", ",dir=out")
	}
	if g.chance(35) {
		action += ",op=" + pick(g, "request", "response", "response", "ack", "nak+rnr-nak", "read", "read-response", "atomic-ack", "cm")
	}
	first := 1 + g.IntN(12)
	return action + "," + pick(g, "p=1%", "p=3%", "p=10%", "p=10%", "p=30%", "p=2%,burst=6", "attempt=1,p=50%",
		fmt.Sprint("nth=", first), fmt.Sprintf("nth=%d-%d", first, first+g.IntN(6)), fmt.Sprintf("psn=%d,attempt=1-2", first-1))
}
