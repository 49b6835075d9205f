package listing

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	const before = "a\r\nb\r\n" // as git may check it out on Windows
	for name, c := range map[string]struct {
		mode                  mode
		now, complaint, after string
	}{
		"no change":              {mode{complete: true}, "b a a", "<nil>", before},
		"an addition":            {mode{}, "a b c", "<nil>", before},
		"an addition in CI":      {mode{complete: true}, "a b c", "+ c", before},
		"a loss":                 {mode{}, "a", "- b", before},
		"a loss, with leave":     {mode{mayBreak: true}, "a", "- b", before},
		"writing an addition":    {mode{write: true}, "c b a", "<nil>", "a\nb\nc\n"},
		"writing a loss":         {mode{write: true}, "a c", "- b", before},
		"writing it, with leave": {mode{write: true, mayBreak: true}, "a c", "<nil>", "a\nc\n"},
	} {
		path := filepath.Join(t.TempDir(), "listing")
		if err := os.WriteFile(path, []byte(before), 0o666); err != nil {
			t.Fatal(err)
		}
		if err := c.mode.check(path, strings.Fields(c.now)); !strings.Contains(fmt.Sprint(err), c.complaint) {
			t.Errorf("%s: got %v, want %q", name, err, c.complaint)
		}
		if after, err := os.ReadFile(path); string(after) != c.after {
			t.Errorf("%s: the listing is now %q, want %q (%v)", name, after, c.after, err)
		}
	}
}
