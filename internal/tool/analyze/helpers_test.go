package analyze_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A tape is a capture in memory, which a test may edit. It is a [wire.Recorder].
type tape []frame

type frame struct {
	at      time.Time
	dir     wire.Direction
	packet  []byte
	comment string
}

func (t *tape) Record(at time.Time, dir wire.Direction, packet []byte, note string) {
	*t = append(*t, frame{at, dir, bytes.Clone(packet), note})
}

func (*tape) Flush() {}

func (t tape) withoutComments() tape {
	t = slices.Clone(t)
	for i := range t {
		t[i].comment = ""
	}
	return t
}

func (t tape) file() []byte {
	var file bytes.Buffer
	w := capture.NewWriter(&file)
	for _, f := range t {
		w.Record(f.at, f.dir, f.packet, f.comment)
	}
	w.Close()
	return file.Bytes()
}

func (t tape) analyze(tb testing.TB) *analyze.Report { return analyzeFile(tb, t.file()) }

func analyzeFile(tb testing.TB, file []byte) *analyze.Report {
	tb.Helper()
	report, err := analyze.New(analyze.Options{}).Run(tb.Context(), bytes.NewReader(file))
	if err != nil {
		tb.Fatal(err)
	}
	return report
}

// counts adds up the findings by kind: those of one connection, or all if it is 0.
func counts(r *analyze.Report, connection int) map[analyze.Kind]int64 {
	sums := map[analyze.Kind]int64{}
	for _, f := range r.Findings {
		if connection == 0 || f.Connection == connection {
			sums[f.Kind] += f.Count
		}
	}
	return sums
}

// kinds gives all the counts as "kind=count", in alphabetical order.
func kinds(r *analyze.Report) string {
	sums := counts(r, 0)
	var words []string
	for _, kind := range slices.Sorted(maps.Keys(sums)) {
		words = append(words, fmt.Sprintf("%s=%d", kind, sums[kind]))
	}
	return strings.Join(words, " ")
}
