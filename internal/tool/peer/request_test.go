package peer

import (
	"strconv"
	"strings"
	"testing"
)

func TestAScriptMayHaveAnyLineEnds(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		_, err := new(Config).ParseScript(strings.NewReader(strings.Join([]string{"# a comment", "reset", "rest"}, end)))
		if err == nil || !strings.HasPrefix(err.Error(), `line 3: request "rest"`) {
			t.Errorf("with %q: %v", end, err)
		}
	}
}

// FuzzParse checks that a request is refused in one printable line, or lies within the region.
func FuzzParse(f *testing.F) {
	for _, line := range []string{"write 0 8 0x1000 1 7", "send  hello ", "read 4294967295 2 0 0", "sleep 1s", "# note", "wait"} {
		f.Add(line)
	}
	c := Config{Region: make([]byte, 64)}
	f.Fuzz(func(t *testing.T, line string) {
		r, err := c.Parse(line)
		if err != nil && strings.ContainsFunc(err.Error(), func(c rune) bool { return !strconv.IsPrint(c) }) {
			t.Errorf("the error %q is not printable", err)
		}
		if r != nil && len(r.numbers) >= 2 && (r.numbers[0] > 64 || r.numbers[1] > 64-r.numbers[0]) {
			t.Errorf("%+v lies outside the region", r)
		}
	})
}
