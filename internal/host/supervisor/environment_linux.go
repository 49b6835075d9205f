package supervisor

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/internal/host/control"
)

// environment returns what a command needs in its environment to be on a host.
func (s *supervisor) environment(h *host) *control.Environment {
	e := &control.Environment{Preload: h.library, Set: map[string]string{control.Variable: s.folder.join(controlSocket)}}
	if s.cluster == nil {
		return e
	}
	e.Set["SOFTRDMA_NODE"] = h.name
	if h.space != nil {
		e.Set["HOSTNAME"] = h.name
	}
	s.suitMPI(e)
	return e
}

// applied returns this process's environment, changed to suit a host.
func applied(e *control.Environment) []string {
	changes := maps.Clone(e.Set)
	for name, value := range e.Defaults {
		if _, given := os.LookupEnv(name); !given {
			changes[name] = value
		}
	}
	env := slices.DeleteFunc(environment(e.Preload), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, changed := changes[name]
		return changed
	})
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		env = append(env, name+"="+changes[name])
	}
	return env
}
