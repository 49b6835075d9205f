package sim

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/softrdma/softrdma/internal/tool/sim/model"
)

func TestSeeds(t *testing.T) {
	seeds := uint64(5000)
	if testing.Short() {
		seeds = 200
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // runs make much garbage and keep none
	total, err := Sweep{First: 1, Count: seeds, Workers: 1}.Run(t.Context())
	if err != nil {
		t.Fatalf("%v\nreplay it with: go run ./cmd/softrdma sim --shrink --trace --seed SEED", err)
	}
	// A sweep in which little goes wrong, or everything does, would prove little.
	if total.Harmed < total.Packets/50 || total.Failed == 0 || total.Survivors < total.Pairs/2 {
		t.Errorf("the workloads are out of balance:\n%v", total)
	}
}

// A goroutine that outlived its run would make synctest fail the test.
func TestRunsLeaveNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := (Sweep{First: 1, Count: 50, Workers: 2}).Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestSeedsReplay(t *testing.T) {
	for seed := range uint64(100) {
		s := Generate(seed)
		loaded, err := Load(bytes.NewReader(s.JSON()))
		if err != nil || !reflect.DeepEqual(s, loaded) {
			t.Fatalf("seed %d does not survive saving (%v)", seed, err)
		}
		var first, second bytes.Buffer
		a, _ := Run(t.Context(), s, Options{Trace: &first})
		b, _ := Run(t.Context(), loaded, Options{Trace: &second})
		if c, _ := Run(t.Context(), s, Options{}); a != b || a != c || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatalf("seed %d gave different runs:\n%v%v%v", seed, a, b, c)
		}
	}
}

// Each file in testdata is named for a rule that the engine or the model could easily get wrong.
func TestKeptScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.json")
	if len(files) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		s, err := Load(bytes.NewReader(text))
		if err == nil {
			_, err = Run(t.Context(), s, Options{})
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestShrinkKeepsWhatAFailureNeeds(t *testing.T) {
	s := Generate(1)
	s.Steps = append(s.Steps, Step{Do: networkFaults, Rules: []string{"drop", "rnr", "dup"}}, Step{Do: Action(model.Send)})
	want := []Step{{Do: networkFaults, Rules: []string{"rnr"}}} // which the switch refuses
	if got := Shrink(t.Context(), s).Steps; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLoadRefusesBadScenarios(t *testing.T) {
	for want, spoil := range map[string]func(*Scenario){
		"format is 2":            func(s *Scenario) { s.Version = 2 },
		"largest is 1073741824":  func(s *Scenario) { s.Largest = 1 << 30 },
		"device number is 99":    func(s *Scenario) { s.Pairs[0].Devices[1] = 99 },
		`transport "XRC"`:        func(s *Scenario) { s.Pairs[0].Transport = "XRC" },
		"end is -1":              func(s *Scenario) { s.Steps[0].End = -1 },
		`unknown action "fly"`:   func(s *Scenario) { s.Steps[0].Do = "fly" },
		"mtu is 1500":            func(s *Scenario) { s.Pairs[0].MTU = 1500 },
		"a PSN is 16777216":      func(s *Scenario) { s.Pairs[0].PSNs[1] = 1 << 24 },
		"rnr_delay_ns is 12":     func(s *Scenario) { s.Pairs[0].RNRDelay = 12 },
		`flaw is "typo"`:         func(s *Scenario) { s.Steps[0].Flaw = "typo" },
		"acts at a device":       func(s *Scenario) { s.Steps[0] = Step{Do: networkFaults, Rules: []string{"rnr"}} },
		`did you mean "drop=2%"`: func(s *Scenario) { s.Steps[0].Rules = []string{"drop=2"} },
	} {
		s := Generate(1)
		spoil(s)
		if _, err := Load(bytes.NewReader(s.JSON())); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
