package analyze_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
)

func (t tape) rules(tb testing.TB) []string {
	return must(analyze.New(analyze.Options{Rules: true}).Run(tb.Context(), bytes.NewReader(t.file()))).Rules
}

func (t tape) dropped() (frames []int) {
	for i, f := range t {
		if strings.HasPrefix(f.comment, "fault: drop") {
			frames = append(frames, i)
		}
	}
	return frames
}

// A run under random loss is repeated under the rules that its capture gives. With the capture's comments the very
// same packets are lost. Without them only the losses that had an effect can be known, and nearly always the findings are the same.
func TestRulesRepeatTheLosses(t *testing.T) {
	var runs, same int
	shortSweep(t, func(t *testing.T, seed uint64, _ *rand.Rand) {
		under := func(faults ...string) tape {
			return emulate(t, seed, rand.New(rand.NewPCG(seed, 0)), workload{faults: faults, apart: true}).atSwitch
		}
		field := under("drop=2%")
		defer keepIfFailed(t, field)
		rules := field.rules(t)
		if again := under(rules...); len(again) != len(field) || !slices.Equal(again.dropped(), field.dropped()) {
			t.Errorf("%q drop frames %v, want %v", rules, again.dropped(), field.dropped())
		}
		rules = field.withoutComments().rules(t)
		got, want := kinds(under(rules...).withoutComments().analyze(t)), kinds(field.withoutComments().analyze(t))
		if runs++; got == want {
			same++
		} else {
			t.Logf("%q give %q, want %q", rules, got, want)
		}
	})
	if t.Logf("without comments, %d of %d runs have the same findings", same, runs); 10*same < 9*runs {
		t.Fail()
	}
}

func TestRules(t *testing.T) {
	for want, write := range map[string]func(s *script){
		"drop,op=request,psn=1-2,attempt=1": func(s *script) {
			s.send(0, 3)
			s.nak(1, wire.NakSequence)
			s.exchange(1, 2, 3)
		},
		"drop,op=response,psn=1,attempt=1": func(s *script) {
			s.exchange(0, 1)
			s.wait(timeout)
			s.exchange(1)
		},
		"drop,op=cm-req,nth=1": func(s *script) {
			s.retry(2, func() { s.req(1) })
			s.rep(1)
		},
		"drop,op=request,psn=1,attempt=1 drop,op=request,psn=1,attempt=2 drop,op=request,psn=1,attempt=3": func(s *script) {
			s.exchange(0)
			s.retry(3, func() { s.send(1) })
		},
	} {
		var s script
		if write(&s); strings.Join(s.rules(t), " ") != want {
			t.Errorf("%q, want %q", s.rules(t), want)
		}
	}
}
