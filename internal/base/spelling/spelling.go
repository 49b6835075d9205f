// Package spelling finds the word that a slip of the fingers was meant to be.
package spelling

import "slices"

// Correct returns the one word that is a typing mistake away from typed. A short word is near too many
// others, so up to three letters may only be swapped. Longer words may have one mistake, and two from eight letters on.
func Correct(typed string, words []string) (meant string, found bool) {
	const short, long = 3, 8
	best := 1
	if len(typed) >= long {
		best = 2
	}
	matches := 0
	for _, word := range words {
		if len(typed) > len(word)+best || len(typed) <= short && !sameLetters(typed, word) {
			continue
		}
		if n := edits(typed, word); n < best {
			best, meant, matches = n, word, 1
		} else if n == best {
			meant, matches = word, matches+1
		}
	}
	if matches != 1 {
		return "", false
	}
	return meant, true
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}

// edits counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func edits(a, b string) int {
	twoBack, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		twoBack, previous, row = previous, row, twoBack
		row[0] = i + 1
		for j := range len(b) {
			best := min(previous[j], previous[j+1], row[j]) + 1
			if a[i] == b[j] {
				best = previous[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				best = min(best, twoBack[j-1]+1)
			}
			row[j+1] = best
		}
	}
	return row[len(b)]
}
