package spelling

import "slices"

// Nearest returns the first of the words that is the fewest mistakes away from typed, however many that is.
// It suits a list of names, where any is a fair guess. There must be at least one word.
func Nearest(typed string, words []string) string {
	const longest = 256 // bounds the cost
	typed = typed[:min(len(typed), longest)]
	return slices.MinFunc(words, func(a, b string) int { return edits(typed, a) - edits(typed, b) })
}
