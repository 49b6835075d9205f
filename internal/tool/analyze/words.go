package analyze

import (
	"fmt"
	"strconv"
	"time"

	"github.com/softrdma/softrdma/internal/base/printable"
)

// Number writes a whole number with its thousands set apart.
func Number(n int64) string {
	s := strconv.FormatInt(n, 10)
	for at := len(s) - 3; at > 0 && s[at-1] != '-'; at -= 3 {
		s = s[:at] + "," + s[at:]
	}
	return s
}

// Count writes a number of things whose plural ends in s.
func Count(n int64, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return Number(n) + " " + thing
}

// Scaled writes a quantity to three figures, in the first of the units, each a
// thousand times the one before, that leaves it under a thousand.
func Scaled(value float64, units ...string) string {
	for ; value >= 999.5; value, units = value/1000, units[1:] {
		if len(units) == 1 {
			return Number(int64(value)) + " " + units[0]
		}
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
}

// Duration writes a time to three figures.
func Duration(d time.Duration) string {
	if d <= 0 {
		return "0 s"
	}
	return Scaled(float64(d), "ns", "µs", "ms", "s")
}

// Printable makes text from a capture safe for a terminal, and cuts it to a line's length.
func Printable(text string) string {
	const limit = 200
	text = printable.Text(text[:min(len(text), 2*limit)]) // what is cut off in any case is not worth reading
	for i := range text {
		if i >= limit {
			return text[:i] + "…"
		}
	}
	return text
}
