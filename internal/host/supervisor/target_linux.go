package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/internal/base/spelling"
)

// A target is what a request acts on: one device, all those of a node, or with no name all that there are.
type target struct {
	name    string
	devices []*device
}

// within reports whether one target's name is a part of another target, or the whole.
func within(part, whole string) bool {
	return whole == "" || part == whole || strings.HasPrefix(part, whole+"/")
}

// label returns the device's name as a target.
func (d *device) label() string {
	if d.host.name == "" {
		return d.Name
	}
	return d.host.name + "/" + d.Name
}

// devices returns those of all hosts.
func (s *supervisor) devices() []*device {
	var all []*device
	for _, h := range s.hosts {
		all = append(all, h.devices...)
	}
	return all
}

// deviceAt returns the device of a node that has an address, given as a number or a host name, or nil.
func (h *host) deviceAt(address string) *device {
	for _, d := range h.devices {
		if address == d.rail.addr.String() || address == d.rail.hostName {
			return d
		}
	}
	return nil
}

// findHost returns a run's one host, or the node that has a name. A node also goes by its addresses and
// their host names, which is how MPI may name it.
func (s *supervisor) findHost(name string) (*host, error) {
	if s.cluster == nil {
		if name != "" {
			return nil, fmt.Errorf("there is no node %q, since this is a run: name the run itself, as in 'softrdma exec %s -- COMMAND'",
				name, s.identity().label())
		}
		return s.hosts[0], nil
	}
	var names []string
	for _, h := range s.hosts {
		if name == h.name || h.deviceAt(name) != nil {
			return h, nil
		}
		names = append(names, h.name)
	}
	if node, _, isDevice := strings.Cut(name, "/"); isDevice && slices.Contains(names, node) {
		return nil, fmt.Errorf("%q names a device, and this takes a whole node: did you mean %q? For one device, use down or unplug", name, node)
	}
	meant, all := spelling.Nearest(strings.ToLower(name), names), "The nodes are node1 to "+names[len(names)-1]
	if len(names) == 1 {
		all = "It is the only node"
	}
	var number int
	if _, err := fmt.Sscanf(name, "node%d", &number); err == nil && number > len(names) {
		meant = names[len(names)-1]
	}
	return nil, fmt.Errorf("there is no node %q: did you mean %q? %s", name, meant, all)
}

func (s *supervisor) findTarget(name string) (target, error) {
	if name == "" {
		return target{"", s.devices()}, nil
	}
	h, deviceName := s.hosts[0], name
	if s.cluster != nil {
		hostName, rest, hasDevice := strings.Cut(name, "/")
		var err error
		if h, err = s.findHost(hostName); err != nil {
			if slices.ContainsFunc(s.config.Devices, func(d Device) bool { return d.Name == name }) {
				err = fmt.Errorf("every node has a device %q: say which, as in %q", name, "node1/"+name)
			}
			return target{}, err
		}
		if d := h.deviceAt(name); d != nil {
			return target{d.label(), []*device{d}}, nil
		}
		if deviceName = rest; !hasDevice {
			return target{h.name, h.devices}, nil
		}
	}
	var names []string
	for _, d := range h.devices {
		if d.Name == deviceName {
			return target{d.label(), []*device{d}}, nil
		}
		names = append(names, d.Name)
	}
	meant := h.devices[slices.Index(names, spelling.Nearest(deviceName, names))]
	return target{}, fmt.Errorf("there is no device %q: did you mean %q? The devices are %s", name, meant.label(), strings.Join(names, ", "))
}
