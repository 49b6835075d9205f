// Package printable keeps text that came from outside, such as a file's name or a peer's message, from acting on a terminal.
package printable

import (
	"strings"
	"unicode"
)

// Text returns text with U+FFFD for each invalid byte and each character that does not print, line ends among them.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
