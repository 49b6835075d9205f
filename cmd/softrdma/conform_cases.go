package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/conformance/protocol"
)

func (o *conformOptions) selectCases() ([]conformance.Case, error) {
	pattern, err := regexp.Compile(o.pattern)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	cases := slices.DeleteFunc(conformance.Cases(), func(c conformance.Case) bool { return !pattern.MatchString(c.Name) })
	if len(cases) == 0 {
		return nil, fmt.Errorf("no case's name matches %q: see 'softrdma conform --list'", o.pattern)
	}
	for _, text := range o.skip {
		skip, err := regexp.Compile(text)
		if err != nil {
			return nil, fmt.Errorf("--skip: %w", err)
		}
		cases = slices.DeleteFunc(cases, func(c conformance.Case) bool { return text != "" && skip.MatchString(c.Name) })
	}
	if len(cases) == 0 {
		return nil, fmt.Errorf("--skip %q leaves no case to run: see 'softrdma conform --list'", o.skip)
	}
	return cases, nil
}

func (o *conformOptions) missingAbilities() (abilities []protocol.Ability, err error) {
	for _, name := range o.without {
		a := protocol.Ability(name)
		if a.Meaning() == "" {
			return nil, fmt.Errorf("--without: %q is no ability: use some of %v", name, protocol.Abilities())
		}
		abilities = append(abilities, a)
	}
	return abilities, nil
}

// A listedCase has the members of a report's case that need no run.
type listedCase struct {
	Name      string            `json:"name"`
	Rule      string            `json:"rule"`
	Level     conformance.Level `json:"level"`
	Otherwise string            `json:"otherwise,omitempty"`
}

func listCases(w io.Writer, cases []conformance.Case, asJSON bool) error {
	if !asJSON {
		for _, c := range cases {
			if fmt.Fprintf(w, "%s\n    %s\n", c.Name, c.Rule); c.Otherwise != "" {
				fmt.Fprintf(w, "    One permitted choice. %s\n", c.Otherwise)
			}
		}
		return nil
	}
	list := struct {
		Format int          `json:"format"`
		Cases  []listedCase `json:"cases"`
	}{Format: conformance.FormatVersion}
	for _, c := range cases {
		list.Cases = append(list.Cases, listedCase{c.Name, c.Rule, c.Level(), c.Otherwise})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(list)
}
