package supervisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/spelling"
	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/launch"
)

const identityName = "identity"

// An identity is the file by which a supervisor is found. It is a file so that nobody waits for a
// supervisor that is stopped, unless it is the one meant.
type identity struct {
	Name   string `json:"name"`
	PID    int    `json:"pid"`
	Kind   string `json:"kind"`
	socket string
}

// label returns what --in takes.
func (i identity) label() string { return cmp.Or(i.Name, strconv.Itoa(i.PID)) }

func (i identity) answersTo(name string) bool {
	return name == i.label() || name == strconv.Itoa(i.PID)
}

func (s *supervisor) kind() string {
	if s.cluster != nil {
		return "cluster"
	}
	return "run"
}

func (s *supervisor) identity() identity {
	return identity{s.config.Name, knownPID, s.kind(), s.folder.join(controlSocket)}
}

// announce publishes the supervisor's identity. Of two that take one name at once, at least one sees the other.
func (s *supervisor) announce() error {
	own := s.identity()
	text, _ := json.Marshal(own) // cannot fail
	if err := s.folder.write(identityName, text, 0o444); err != nil || own.Name == "" {
		go liveFolders() // clears away what crashed runs have left
		return err
	}
	for _, other := range identities() {
		if other.Name == own.Name && other.socket != own.socket {
			return fmt.Errorf("the name %q is taken by your %s with process ID %d: choose another", own.Name, other.Kind, other.PID)
		}
	}
	return nil
}

// identities returns those of this user's clusters and runs.
func identities() (all []identity) {
	for _, path := range liveFolders() {
		if i, ok := identityOf(filepath.Join(path, controlSocket)); ok {
			all = append(all, i)
		}
	}
	slices.SortFunc(all, func(a, b identity) int { return cmp.Compare(a.label(), b.label()) })
	return all
}

// identityOf reads the identity that lies beside a control socket.
func identityOf(socket string) (i identity, ok bool) {
	text, err := os.ReadFile(filepath.Join(filepath.Dir(socket), identityName))
	i.socket = socket
	ok = err == nil && json.Unmarshal(text, &i) == nil
	return i, ok
}

// enclosing returns the socket of the cluster or run that this process is inside, or "".
func enclosing() string {
	if socket := os.Getenv(control.Variable); socket != "" {
		return socket
	}
	return launch.Enclosing() // the environment may have been cleared
}

// findSocket returns the socket of the cluster or run with a name, a process ID or a socket's path. With
// none of those, it is the one that this process is inside, or else the only one of all.
func findSocket(in string, all []identity) (string, error) {
	if in == "" {
		in = enclosing()
	}
	if strings.Contains(in, "/") {
		return in, nil
	}
	var labels []string
	for _, i := range all {
		if i.answersTo(in) || in == "" && len(all) == 1 {
			return i.socket, nil
		}
		labels = append(labels, i.label())
	}
	switch {
	case len(all) == 0:
		return "", errors.New("you have no cluster or run: start one, as with 'softrdma cluster --nodes 3', and with the same TMPDIR")
	case in == "":
		return "", fmt.Errorf("you have several clusters or runs, so say which with --in: %s", strings.Join(labels, ", "))
	}
	return "", fmt.Errorf("you have no cluster or run %q: did you mean %q?", in, spelling.Nearest(in, labels))
}

// findPlace makes sense of exec's NODE or RUN. The target is empty for a run.
func findPlace(in, place string) (socket, target string, err error) {
	all := identities()
	clusters := slices.DeleteFunc(slices.Clone(all), func(i identity) bool { return i.Kind != "cluster" })
	labels := []string{"node1"} // which stands for all nodes
	for _, i := range all {
		if i.Kind == "run" && i.answersTo(place) && (in == "" || in == i.socket || i.answersTo(in)) {
			return i.socket, "", nil
		}
		labels = append(labels, i.label())
	}
	meant := spelling.Nearest(place, labels)
	switch {
	case in != "":
	case meant == labels[0] || strings.HasPrefix(place, "node") || net.ParseIP(place) != nil:
		if len(clusters) > 0 {
			all = clusters
		}
	case slices.ContainsFunc(clusters, func(i identity) bool { return i.label() == meant }):
		return "", "", fmt.Errorf("there is no node or run %q: for the cluster, name a node, as in 'softrdma exec --in %s node1'", place, meant)
	default:
		return "", "", fmt.Errorf("there is no node or run %q: did you mean %q?", place, meant)
	}
	socket, err = findSocket(in, all)
	return socket, place, err
}
