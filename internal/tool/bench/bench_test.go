package bench

import (
	"context"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/wire"
)

// yields returns a measure that gives the values in turn.
func yields(values ...float64) measure {
	return func(context.Context, *session) (v float64, _ error) {
		v, values = values[0], values[1:]
		return v, nil
	}
}

func fails(err error) measure {
	return func(context.Context, *session) (float64, error) { return 0, err }
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name    string
		row     row
		verdict Verdict
		text    string
	}{
		{"medians decide", row{ours: yields(90, 7, 1), baseline: yields(10, 10, 1000), atLeast: 0.7}, Met, "7 (1 to 90) 10 (10 to 1000) 0.70 >= 0.7 met"},
		{"too little", row{ours: yields(6, 6, 6), baseline: yields(10, 10, 10), atLeast: 0.7}, Missed, "0.60 >= 0.7 missed"},
		{"too much", row{ours: yields(21, 21, 21), baseline: yields(10, 10, 10), atMost: 2}, Missed, "2.10 <= 2 missed"},
		{"no baseline", row{ours: yields(3, 5, 4), atMost: 4}, Met, "4 (3 to 5) - - <= 4 met"},
		{"absent peer", row{ours: yields(1), baseline: fails(missing("qperf")), atLeast: 1}, Skipped, "skipped: needs qperf"},
		{"wrong data", row{ours: fails(errWrongData), baseline: yields(1), atLeast: 1}, Failed, "failed: the data arrived wrong"},
	} {
		t.Run(c.name, func(t *testing.T) {
			report := Report{Rows: []Result{c.row.run(t.Context(), &session{Config: Config{Rounds: 3}})}}
			if got := report.Rows[0].Verdict; got != c.verdict || report.HasFailure() != (c.verdict == Failed) {
				t.Errorf("the verdict is %s, and HasFailure says %v; want %s", got, report.HasFailure(), c.verdict)
			}
			var out strings.Builder
			if err := report.WriteText(&out); err != nil || !strings.Contains(strings.Join(strings.Fields(out.String()), " "), c.text) {
				t.Errorf("the report lacks %q (%v):\n%s", c.text, err, &out)
			}
		})
	}
}

func TestUnknownRow(t *testing.T) {
	_, err := Run(t.Context(), Config{Rows: regexp.MustCompile("tcp"), Progress: io.Discard})
	if err == nil || !strings.Contains(err.Error(), "udp-latency") {
		t.Errorf("got %v, want an error that lists the rows", err)
	}
}

func TestDataThatNeverArrived(t *testing.T) {
	p, err := newPair(emulatedLinks, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer p.close()
	if err := p.b.got(p.a, bulkSize); !errors.Is(err, errWrongData) {
		t.Errorf("got %v, want %v", err, errWrongData)
	}
}

func emulatedLinks() (a, b wire.Link, err error) {
	network, err := emu.New(emu.Config{})
	if err != nil {
		return nil, nil, err
	}
	a, errA := network.Link()
	b, errB := network.Link()
	return a, b, errors.Join(errA, errB)
}
