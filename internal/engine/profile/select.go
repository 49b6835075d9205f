package profile

import (
	"strings"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/spelling"
)

// Select returns a built-in profile with any figures changed, as in "connectx,memlock=no".
// It returns nil and no error if the text does not start with the name of a profile.
func Select(text string) (*Profile, error) {
	terms := strings.Split(text, ",")
	p := Named(strings.TrimSpace(terms[0]))
	if p == nil {
		return nil, nil //nolint:nilnil // the caller goes on to read a listing
	}
	for _, term := range terms[1:] {
		if err := p.change(strings.TrimSpace(term)); err != nil {
			return nil, err
		}
	}
	p.settle()
	return p, nil
}

// change applies a term KEY=VALUE.
func (p *Profile) change(term string) error {
	key, text, _ := strings.Cut(term, "=")
	var keys []string
	for f := range figureCount {
		if keys = append(keys, f.String()); f.String() != key {
			continue
		}
		value, err := f.read(entry{value: text})
		if err == nil && value > f.top() {
			err = refusal.Invalid("it must be at most %d", f.top())
		}
		if err != nil {
			return refusal.Invalid("%v is %.40q: %v", f, text, err)
		}
		p.figures[f] = value
		return nil
	}
	if meant, found := spelling.Correct(key, keys); found {
		return refusal.Invalid("there is no figure %q; did you mean %s?", key, meant)
	}
	return refusal.Invalid("there is no figure %.40q: give a key from docs/reference/profiles.md, as in %s,memlock=no", key, p.name)
}

// settle makes figures agree that were set one by one.
func (p *Profile) settle() {
	p.figures[IPv4GID] = max(p.figures[IPv4GID], p.figures[RoCEv1GIDs]) // its RoCE v1 entry comes before it
}
