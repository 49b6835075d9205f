// Package listing holds the project's promises to its users, one a line, and the check that keeps them:
//
//	go.txt      the public Go API
//	flags.txt   the commands and their flags
//	json.txt    the fields of the reports, and of the files that commands read
//
// Each line is written so that a compatible change only adds lines. So a line that is no longer
// true is an incompatible change, and always fails. A line that is not listed yet fails when
// SOFTRDMA_TEST_ALL=1, so that nothing is promised by accident. To list what is new:
//
//	go generate ./internal/dev/project/listing
//
// That refuses to drop a line, unless SOFTRDMA_BREAK=1.
package listing

//go:generate go test -count=1 -run ^TestListing .. ../../../../cmd/softrdma -args -write-listing

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var write = flag.Bool("write-listing", false, "bring the listings of promises up to date")

// Check compares the listing at path with the lines that are true now.
func Check(t testing.TB, path string, now []string) {
	t.Helper()
	m := mode{write: *write, mayBreak: os.Getenv("SOFTRDMA_BREAK") == "1", complete: os.Getenv("SOFTRDMA_TEST_ALL") == "1"}
	if err := m.check(path, now); err != nil {
		t.Error(err)
	}
}

type mode struct{ write, mayBreak, complete bool }

func (m mode) check(path string, now []string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	now = slices.Compact(slices.Sorted(slices.Values(now)))
	broken, added := Missing(listed, now), Missing(now, listed)
	const command = "go generate ./internal/dev/project/listing"
	switch {
	case len(broken) > 0 && (!m.write || !m.mayBreak):
		return fmt.Errorf("an incompatible change to %s:%s%s\nUndo it. Only if no release has had these lines: SOFTRDMA_BREAK=1 %s",
			path, marked("-", broken), marked("+", added), command)
	case m.write:
		return os.WriteFile(path, []byte(strings.Join(now, "\n")+"\n"), 0o666)
	case len(added) > 0 && m.complete:
		return fmt.Errorf("%s lacks:%s\nTo promise these for good: %s", path, marked("+", added), command)
	}
	return nil
}

// Missing returns the lines of want that are not in have.
func Missing(want, have []string) []string {
	has := map[string]bool{}
	for _, line := range have {
		has[line] = true
	}
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool { return has[line] })
}

func marked(mark string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "\n%s %s", mark, line)
	}
	return text.String()
}
