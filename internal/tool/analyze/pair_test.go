package analyze_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
)

// Connection i of a crowd has the QPs 0x1000+i at A and 0x100000+i at B.
func (s *script) request(i, pos int, edits ...edit) *frame {
	return s.packet(hostA, hostB, uint32(0x100000+i), wire.RCSendOnly, pos, edits...)
}

func (s *script) answer(i, pos int, syndrome wire.Syndrome) {
	s.packet(hostB, hostA, uint32(0x1000+i), wire.RCAck, pos, func(p *wire.Packet) { p.AETH = wire.AETH{Syndrome: syndrome, MSN: uint32(pos + 1)} })
}

func checkPairs(t *testing.T, report *analyze.Report, connections int) (guesses int) {
	t.Helper()
	if len(report.Connections) != connections {
		t.Errorf("%d connections, want %d", len(report.Connections), connections)
	}
	for _, c := range report.Connections {
		if c.PairedBy == analyze.ByOrder {
			guesses++
		} else if c.A.QP == nil || *c.A.QP-0x1000 != *c.B.QP-0x100000 {
			t.Errorf("connection %d is paired wrongly, by %s", c.ID, c.PairedBy)
		}
	}
	return guesses
}

// All QPs start at one PSN and keep step for a while, and the responder answers them in any order.
func TestPairingQPsThatStartAlike(t *testing.T) {
	shortSweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		var s script
		n, inStep := 2+random.IntN(12), pick(random, 1, 5, 20)
		if seed%50 == 0 {
			inStep = 1500 // beyond what the first stage sees ahead
		}
		next := make([]int, n)
		for round := range inStep + 20 {
			active := random.Perm(n)
			if round >= inStep {
				active = active[:1+random.IntN(n)]
			}
			for _, i := range active {
				s.request(i, next[i])
			}
			for _, at := range random.Perm(len(active)) {
				s.answer(active[at], next[active[at]], wire.Ack)
				next[active[at]]++
			}
		}
		defer keepIfFailed(t, s.tape)
		report := s.analyze(t)
		if guesses := checkPairs(t, report, n); kinds(report) != "" || guesses > n/2+1 {
			t.Errorf("%q, and %d guesses", kinds(report), guesses)
		}
	})
}

func TestANakShowsWhoseItIs(t *testing.T) {
	var s script
	for pos := range 10 {
		s.request(0, pos)
		s.request(1, pos)
		if pos == 5 {
			s.answer(1, pos, wire.NakSequence)
			s.wait(time.Millisecond)
			s.request(1, pos)
		}
		s.answer(1, pos, wire.Ack)
		s.answer(0, pos, wire.Ack)
	}
	report := s.analyze(t)
	if guesses := checkPairs(t, report, 2); guesses != 0 || kinds(report) != "sequence-nak=1" || report.Findings[0].Connection != 2 {
		t.Errorf("%d guesses, and %+v", guesses, report.Findings)
	}
}

func TestManyRequestsBeforeAnyAnswer(t *testing.T) {
	const n = 12_000
	for name, start := range map[string]func(int) int{"one PSN": func(int) int { return 0 }, "spread": func(i int) int { return i * 1000 }} {
		var s script
		for i := range n {
			s.request(i, start(i))
		}
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
			s.answer(i, start(i), wire.Ack)
		}
		report := s.analyze(t)
		if checkPairs(t, report, n); kinds(report) != "" {
			t.Errorf("%s: %q", name, kinds(report))
		}
	}
}
