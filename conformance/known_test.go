package conformance

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/reference/rxe-deviations.md")

var documented = []TargetInfo{{Driver: "rxe", Kernel: "7.3"}, {Driver: "rxe", Kernel: "6.12"}, {Driver: "rxe", Kernel: "6.1"}}

func TestEachDeviationHasACaseAndASource(t *testing.T) {
	seen := map[string]bool{}
	for _, d := range KnownDeviations() {
		if len(matching("^"+d.Case+"$")) != 1 || d.Symptom == "" || d.Source == "" || len(d.Kernels) == 0 {
			t.Errorf("%+v", d)
		}
		for _, kernel := range d.Kernels {
			if key := d.Case + " on " + kernel; seen[key] {
				t.Errorf("%s has two records", key)
			} else {
				seen[key] = true
			}
		}
	}
}

// tables renders the suite's areas, and then each deviation.
func tables() string {
	var areas []string
	var rows strings.Builder
	counts, known := map[string][4]int{}, KnownDeviations()
	for _, c := range Cases() {
		area, _, _ := strings.Cut(c.Name, "/")
		if !slices.Contains(areas, area) {
			areas = append(areas, area)
		}
		for _, row := range []string{area, "All"} {
			n := counts[row]
			n[0]++
			for i, target := range documented {
				if slices.ContainsFunc(known, func(d Deviation) bool { return d.Case == c.Name && d.Concerns(target) }) {
					n[1+i]++
				}
			}
			counts[row] = n
		}
		for _, d := range known {
			if d.Case == c.Name {
				reason := d.Reason
				if d.Warning != "" {
					reason += ". The kernel warns"
				}
				fmt.Fprintf(&rows, "| `%s` | %s | %s | %s | `%s` |\n", c.Name, strings.Join(d.Kernels, ", "), d.FixedIn, reason, d.Source)
			}
		}
	}
	text := "| Area | Cases | softrdma deviates in | rxe 7.3 | rxe 6.12 | rxe 6.1 |\n|---|--:|--:|--:|--:|--:|\n"
	for _, area := range append(areas, "All") {
		n := counts[area]
		text += fmt.Sprintf("| %s | %d | 0 | %d | %d | %d |\n", area, n[0], n[1], n[2], n[3]) // another test holds softrdma to 0
	}
	return text + "\n| Case | Seen in | Fixed in | What rxe does | Where, in `drivers/infiniband/sw/rxe` |\n|---|---|---|---|---|\n" + rows.String()
}

func TestTheManualHasThePresentTables(t *testing.T) {
	const path, mark = "../docs/reference/rxe-deviations.md", "<!-- go test ./conformance -run Manual -update -->\n"
	page, err := os.ReadFile(path)
	head, old, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), mark)
	switch {
	case err != nil || !found:
		t.Fatalf("%s lacks the line %q (%v)", path, mark, err)
	case *update:
		if err := os.WriteFile(path, []byte(head+mark+tables()), 0o666); err != nil {
			t.Fatal(err)
		}
	case old != tables():
		t.Errorf("the tables are stale: run the command in %s", mark)
	}
}
