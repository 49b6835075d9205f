package verbs

import (
	"fmt"
	"strings"

	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/wire"
)

// Profiles lists the names that [Options.Profile] takes. The last, "strict", has the least forgiving choice of all the others.
func Profiles() []string { return profile.Names() }

func (o *Options) start(link wire.Link) (*soft.Engine, error) {
	p, err := findProfile(o.Profile)
	if err != nil {
		return nil, fmt.Errorf("open device: Options.Profile: %w", err)
	}
	engine, err := soft.Open(link, o.Faults, o.Seed, o.Recorder, p)
	if err == nil && o.Check {
		engine.Check()
	}
	return engine, err
}

func findProfile(nameOrText string) (*profile.Profile, error) {
	if nameOrText == "" {
		return profile.Default(), nil
	}
	if p, err := profile.Select(nameOrText); p != nil || err != nil {
		return p, err
	}
	if !strings.ContainsAny(nameOrText, ":\n") {
		return nil, refusal.Invalid("there is no profile %.40q: use one of %s, or the text (not the path) of a listing from 'ibv_devinfo -v'",
			nameOrText, strings.Join(Profiles(), ", "))
	}
	p, _, err := profile.Parse(nameOrText)
	return p, err
}
