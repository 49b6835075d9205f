package sim

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestLoadTakesAByteOrderMark(t *testing.T) {
	want := Generate(1)
	got, err := Load(strings.NewReader("\ufeff" + strings.ReplaceAll(string(want.JSON()), "\n", "\r\n")))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnEditedScenarioIsRefusedOrPasses(t *testing.T) {
	numbers := strings.Fields("-1 0 1 3 7 8 31 128 1000 1500 4200 65536 500000 1000000 16777216 655360000 1000000000 4294967296 1000000000000 1,2")
	rules := []string{"DUP", "delay=2h", "delay=200ms", "rate=1kbit", "rate=1mbit,queue=8k", "down", "reorder gap=1000", "Qp_Failure", "drop,dir=in", "drop", "corrupt"}
	number, rule := regexp.MustCompile(`[:\[,](\d+)[,}\]]`), regexp.MustCompile(`"rules":\["([^"]*)"`)
	random, passed := rand.New(rand.NewPCG(1, 1)), 0
	for seed := range uint64(1200) {
		s := Generate(seed)
		text, pattern, values := s.JSON(), number, numbers
		editable := text
		switch {
		case seed%3 == 0 && rule.Match(text):
			pattern, values = rule, rules
		case seed%3 == 1:
			editable, _, _ = bytes.Cut(text, []byte(`"steps"`))
		}
		places := pattern.FindAllSubmatchIndex(editable, -1)
		at, value := places[random.IntN(len(places))], values[random.IntN(len(values))]
		edited, err := Load(bytes.NewReader(slices.Concat(text[:at[2]], []byte(value), text[at[3]:])))
		if err != nil {
			continue
		}
		if _, err := Run(t.Context(), edited, Options{}); err != nil {
			t.Errorf("seed %d with %s%s: %v", seed, text[max(at[2]-20, 0):at[2]], value, err)
		}
		passed++
	}
	if passed < 300 {
		t.Errorf("only %d of the edited scenarios were valid", passed)
	}
}
