package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/node"
)

const controlSocket = "control"

// open lets ctl, exec and stat find the supervisor, which must have started its hosts.
func (s *supervisor) open() error {
	if s.hosts[0].space == nil && slices.ContainsFunc(node.Preloaded(), func(path string) bool { return filepath.Base(path) == libraryName }) {
		return fmt.Errorf("this %s cannot work on a cluster's node, where every program loads that cluster's shim: "+
			"use the node's own devices, or start the outer cluster with --no-namespaces", s.kind())
	}
	path := s.folder.join(controlSocket)
	if _, err := listen(path, unix.SOCK_STREAM, s.log, s.serveControl); err != nil {
		return err
	}
	if err := os.Chmod(path, 0o600); err != nil { // until now, the folder has kept others out
		return err
	}
	return s.announce()
}

func (s *supervisor) serveControl(fd, _ int) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return
	}
	conn := os.NewFile(uintptr(own), "control")
	defer conn.Close()
	control.Serve(conn, func(request control.Request, response *control.Response) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.finished {
			return fmt.Errorf("the %s has ended", s.kind())
		}
		return s.obey(request, response, conn)
	})
}

func (s *supervisor) obey(request control.Request, response *control.Response, conn *os.File) error {
	switch request.Op {
	case control.Status:
		response.Status = s.status()
		return nil
	case control.Partition, control.Heal, control.Kill, control.Start:
		return s.obeyOnNodes(request)
	case control.Exec:
		h, err := s.findHost(request.Target)
		if err == nil {
			response.Environment, err = s.admit(h, request.Program, conn)
		}
		return err
	}

	target, err := s.findTarget(request.Target)
	if err != nil {
		return err
	}
	switch request.Op {
	case control.FaultAdd:
		return s.rules.add(request.Rule, target, s.devices())
	case control.FaultRemove:
		return s.rules.remove(request.Rule, target, s.devices())
	case control.FaultClear:
		s.rules.clear(target, s.devices())
	case control.FaultList:
		response.Faults = s.rules.list(target, s.devices())
	case control.Address:
		response.Address = target.devices[0].address()
	default:
		return obeyOnDevices(request.Op, target.devices)
	}
	return nil
}

func (s *supervisor) obeyOnNodes(request control.Request) error {
	if s.cluster == nil {
		return fmt.Errorf("%s needs a cluster, and this is a run: try 'down DEVICE' or 'fault add drop'", request.Op)
	}
	if request.Target != "" { // kill and start name their one node so
		request.Nodes = []string{request.Target}
	}
	nodes := make([]*host, len(request.Nodes))
	for i, name := range request.Nodes {
		var err error
		if nodes[i], err = s.findHost(name); err != nil {
			return err
		}
	}
	switch request.Op {
	case control.Kill:
		return s.kill(nodes[0])
	case control.Start:
		return s.restart(nodes[0])
	case control.Partition:
		s.cluster.partition(nodes)
	default:
		s.cluster.heal()
	}
	return nil
}

// obeyOnDevices takes devices of one host down or up, out or in. A device that is so already stays so.
func obeyOnDevices(op control.Op, devices []*device) error {
	h := devices[0].host
	if err := h.alive(); err != nil {
		return err
	}
	var failed error
	for _, d := range devices {
		switch plugged := d.current() != nil; {
		case op == control.Plug && !plugged:
			failed = errors.Join(failed, d.plug())
		case op == control.Unplug && plugged:
			d.unplug()
		case op != control.Down && op != control.Up:
		case plugged:
			d.setDown(op == control.Down)
		case len(devices) == 1:
			return fmt.Errorf("%s is unplugged: 'softrdma ctl plug %[1]s' brings it back", d.label())
		}
	}
	return errors.Join(failed, h.sysfs.refresh())
}
