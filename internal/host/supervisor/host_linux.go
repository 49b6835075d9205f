package supervisor

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/route"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/internal/host/launch"
	"github.com/softrdma/softrdma/internal/host/node"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// A host is what a program takes for its machine: devices, rdma_cm's ports, and a share of /sys and
// /dev. A run has one host, and a cluster has one for each node.
type host struct {
	name    string // empty in a run
	config  *Config
	log     *reporter
	folder  *folder
	sysfs   *sysfs
	cm      *ucma.Service
	calls   *socket
	netlink *socket
	devices []*device // by number; the list never changes

	follow func(*device, *uverbs.Device) // watches the interface of a device that has been plugged in
	plugs  uint32                        // how often a device has been plugged in

	index     int        // among the nodes, from 0
	space     *node.Node // nil unless the host has namespaces
	library   string     // the path of its shim
	rules     *ruleSet
	shepherds []*launch.Shepherd // of the commands that exec has started
	dead      atomic.Bool        // it has been killed

	destroys hang.Destroys
	opener   atomic.Pointer[string] // the first process that opened a device
	ranMPI   atomic.Bool

	mu sync.RWMutex // guards what each device holds
}

func newHost(s *supervisor, name string, f *folder, devices []Device) *host {
	h := &host{name: name, config: &s.config, log: s.log, folder: f, sysfs: newSysfs(f)}
	h.library, h.rules = s.folder.join(libraryName), &s.rules
	h.follow = s.unplugOnRemoval
	for number, d := range devices {
		h.devices = append(h.devices, &device{Device: d, host: h, number: number})
	}
	return h
}

// start plugs the devices in.
func (h *host) start() error {
	service := ucma.Config{Explain: h.explain}
	if h.name == "" { // the supervisor's network is not a node's
		service.Route = route.Source
	}
	h.cm = ucma.New(service)
	for _, d := range h.devices {
		if err := d.plug(); err != nil {
			return err
		}
	}
	if addr := h.devices[0].verbs.Addr(); addr.IsLoopback() && h.name == "" {
		h.cm.Neighbours = newNeighbours(h.folder, addr)
	}
	return nil
}

// wake readies the host for a command: it writes sysfs, and begins to answer the shim. A node that has
// run no command thus costs no files and no threads.
func (h *host) wake() error {
	err := h.sysfs.wake()
	if err == nil && h.calls == nil {
		h.calls, err = listen(h.folder.join(shim.SocketName), unix.SOCK_SEQPACKET, h.log, h.answer)
	}
	if err == nil && h.netlink == nil {
		h.netlink, err = listen(h.folder.join(shim.NetlinkSocket), unix.SOCK_SEQPACKET, h.log, h.answerNetlink)
	}
	if err != nil {
		return fmt.Errorf("preparing %s: %w", h.folder.path, err)
	}
	return nil
}

// close disconnects whatever the programs have left, and stops the devices. It also undoes a start that failed.
func (h *host) close() {
	for _, s := range []*socket{h.calls, h.netlink} {
		if s != nil {
			s.close()
		}
	}
	if h.cm != nil {
		h.cm.Close()
	}
	var closing sync.WaitGroup // each device may wait for its last packets
	for _, d := range h.devices {
		closing.Go(d.close)
	}
	closing.Wait()
	h.sysfs.stop()
	for _, d := range h.devices {
		if d.rail != nil {
			d.rail.disconnect(false)
		}
	}
	if h.space != nil {
		h.space.Close()
	}
}

// explain tells the user about a failure on this host. It does not block.
func (h *host) explain(line string) { h.report(diag.Diagnostic{Kind: diag.Trouble, Message: line}) }

// plugged returns the devices that are plugged in.
func (h *host) plugged() []*uverbs.Device {
	var all []*uverbs.Device
	for _, d := range h.devices {
		if verbs := d.current(); verbs != nil {
			all = append(all, verbs)
		}
	}
	return all
}

// numbered returns the device with a number, or nil if none is plugged in.
func (h *host) numbered(number uint64) *uverbs.Device {
	if number >= uint64(len(h.devices)) {
		return nil
	}
	return h.devices[number].current()
}

// context returns the verbs context behind a descriptor, or nil.
func (h *host) context(file devfile.ID) *uverbs.Context {
	for _, verbs := range h.plugged() {
		if context := verbs.Context(file); context != nil {
			return context
		}
	}
	return nil
}

// stranger returns the error for a call on a descriptor that no device of the host knows.
func (h *host) stranger() error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, d := range h.devices {
		if d.unplugs > 0 {
			return refusal.New(syscall.EIO, "its device has been unplugged: close the context, and open the device again")
		}
	}
	return refusal.New(syscall.ENODEV, "its descriptor belongs to another run's device")
}
