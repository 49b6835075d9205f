package supervisor

import (
	"errors"
	"fmt"
	"os"
)

// newNode returns the host for a node. A node that starts again gets a new one.
func (s *supervisor) newNode(index int) *host {
	name := nodeName(index)
	h := newHost(s, name, &folder{path: s.folder.join(name)}, s.config.Devices)
	h.index = index
	for i, d := range h.devices {
		d.rail = s.cluster.rails[index][i]
	}
	return h
}

func (s *supervisor) startNode(h *host) (err error) {
	if err := os.Mkdir(h.folder.path, 0o755); err != nil {
		return err
	}
	if site := s.cluster.site; site != nil {
		h.space, err = site.NewNode(h.name, h.folder.path)
	} else {
		h.library = h.folder.join(libraryName)
		err = writeLibrary(h.folder, h.folder.path, h.config.Check)
	}
	if err != nil {
		return err
	}
	return h.start()
}

// kill ends a node as a power cut would.
func (s *supervisor) kill(h *host) error {
	if h.index == 0 && len(s.config.Command) > 0 {
		return errors.New("node1 runs the cluster's command, so killing it would end the cluster: " +
			"kill another node, or start the cluster without a command and drive it from outside")
	}
	if !h.dead.Load() {
		h.cutPower()
	}
	return nil
}

// cutPower silences the rails first, so that no peer hears of what the processes' deaths set off.
func (h *host) cutPower() {
	h.dead.Store(true)
	for _, d := range h.devices {
		d.rail.disconnect(false)
	}
	killProcesses(h)
	for _, d := range h.devices {
		if d.current() != nil {
			d.retire()
		}
	}
	h.close()
	os.RemoveAll(h.folder.path)
}

// restart starts a node that has been killed, with no processes and with all its devices.
func (s *supervisor) restart(h *host) error {
	if !h.dead.Load() {
		return nil
	}
	h = s.newNode(h.index)
	s.hosts[h.index] = h
	if err := s.startNode(h); err != nil {
		h.cutPower()
		return fmt.Errorf("starting %s: %w", h.name, err)
	}
	return nil
}

// alive refuses a node that has been killed.
func (h *host) alive() error {
	if h.dead.Load() {
		return fmt.Errorf("%s has been killed: 'softrdma ctl start %[1]s' starts it again", h.name)
	}
	return nil
}
