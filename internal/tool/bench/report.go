package bench

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const reportVersion = 1

// A Report is the outcome of a run.
type Report struct {
	Version int      `json:"format"`
	Machine string   `json:"machine"`
	Rows    []Result `json:"rows"`
}

// A Verdict says how a row went.
type Verdict string

// The verdicts.
const (
	Met     Verdict = "met"
	Missed  Verdict = "missed"
	Skipped Verdict = "skipped"
	Failed  Verdict = "failed" // an error, or wrong data
)

// A Result is one row. Its target is for the ratio, or for its own median if it has no baseline.
type Result struct {
	Name     string  `json:"name"`
	Work     string  `json:"work"`
	Unit     string  `json:"unit"`
	Ours     *Figure `json:"softrdma,omitempty"`
	Against  string  `json:"against,omitempty"`
	Baseline *Figure `json:"baseline,omitempty"`
	Ratio    float64 `json:"ratio,omitempty"`
	AtLeast  float64 `json:"at_least,omitempty"`
	AtMost   float64 `json:"at_most,omitempty"`
	Verdict  Verdict `json:"result"`
	Reason   string  `json:"reason,omitempty"`
}

// A Figure sums up a side's rounds.
type Figure struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// short gives three significant digits, without an exponent.
func short(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (f *Figure) String() string {
	if f == nil {
		return "-"
	}
	return fmt.Sprintf("%s (%s to %s)", short(f.Median), short(f.Min), short(f.Max))
}

// HasFailure reports whether a row failed. A missed target is no failure: it depends on the machine.
func (r *Report) HasFailure() bool {
	return slices.ContainsFunc(r.Rows, func(row Result) bool { return row.Verdict == Failed })
}

// WriteText prints the report as a table.
func (r *Report) WriteText(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s\nMedians, with the least and the most of all rounds.\n\n", r.Machine)
	fmt.Fprintln(w, "ROW\tUNIT\tSOFTRDMA\tBASELINE\tRATIO\tTARGET\tVERDICT\tAGAINST")
	for _, row := range r.Rows {
		ratio, target := "-", "-"
		if row.Ratio != 0 {
			ratio = strconv.FormatFloat(row.Ratio, 'f', 2, 64)
		}
		if row.AtLeast != 0 {
			target = ">= " + short(row.AtLeast)
		} else if row.AtMost != 0 {
			target = "<= " + short(row.AtMost)
		}
		fmt.Fprintf(w, "%s\t%s\t%v\t%v\t%s\t%s\t%s\t%s\n", row.Name, row.Unit, row.Ours, row.Baseline, ratio, target, row.Verdict, row.Against)
	}
	for _, row := range r.Rows {
		if row.Reason != "" {
			fmt.Fprintf(w, "%s %s: %s\n", row.Name, row.Verdict, row.Reason)
		}
	}
	return w.Flush()
}

func describeMachine() string {
	parts := []string{fmt.Sprintf("%d CPUs", runtime.NumCPU())}
	add := func(file, pattern, format string) {
		text, _ := os.ReadFile(file) // what cannot be read is left out
		if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
			parts = append(parts, fmt.Sprintf(format, m[1]))
		}
	}
	add("/proc/cpuinfo", `model name\s*: (.*)`, "%s")
	add("/proc/sys/kernel/osrelease", `(\d+\.\d+)`, "Linux %s")
	add("/proc/sys/net/core/rmem_max", `(\d+)`, "rmem_max %s")
	return strings.Join(append(parts, runtime.GOARCH, runtime.Version()), ", ")
}
