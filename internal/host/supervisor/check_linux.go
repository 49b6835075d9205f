package supervisor

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/stacks"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/roce"
)

// inspect takes a note that the shim sends under --check, and that concerns no one context.
func (h *host) inspect(c *caller, addr uint64) error {
	note, err := devfile.Load[shim.Note](c, addr)
	if err != nil || !h.config.Check {
		return syscall.EINVAL
	}
	page := uint64(os.Getpagesize())
	start, length := note.Address, (note.Value+page-1)/page*page
	lose := func(start, length uint64, how string) {
		for _, verbs := range h.plugged() {
			verbs.Lose(c.process, start, length, how, h.log.stacks.Get(note.Handle))
		}
	}
	switch {
	case note.Kind == shim.Stack:
		note.Value = uint64(h.log.stacks.Add(c.returns(note), c.maps()))
		return c.CopyOut(addr, devfile.Encode(note))
	case note.Kind == shim.Exiting:
		for _, verbs := range h.plugged() {
			verbs.ReleaseHeld()
		}
	case note.Kind == shim.Freed:
		lose(start, note.Value, uverbs.Freed)
	case start%page != 0: // Linux will refuse the call
	case note.Kind == shim.Unmapped:
		lose(start, length, "unmapped")
	case note.Kind == shim.Replaced:
		lose(start, length, "replaced")
	default:
		for line := range strings.Lines(c.maps()) {
			m := stacks.ParseMapping(line)
			from, to := max(m.Start, start), min(m.End, start+length)
			// Shared memory gets the same pages back after it is trimmed.
			if note.Kind == shim.Trimmed && from < to && strings.HasSuffix(m.Permissions, "p") {
				lose(from, to-from, "trimmed")
			} else if note.Kind == shim.Detached && m.Start-m.Offset == start && strings.HasPrefix(m.Path, "/SYSV") {
				lose(m.Start, m.End-m.Start, "detached")
			}
		}
	}
	return nil
}

// returns reads the return addresses of a stack.
func (c *caller) returns(note *shim.Note) []uint64 {
	const deepest = 64
	all := make([]uint64, min(note.Handle, deepest))
	data := make([]byte, binary.Size(all))
	if c.CopyIn(note.Address, data) != nil {
		return nil
	}
	_, _ = binary.Decode(data, binary.NativeEndian, all) // the sizes agree
	return all
}

// maps returns the text of the process's /proc/PID/maps, or nothing.
func (p process) maps() string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.thread()))
	if !procIsOurs() {
		return ""
	}
	return string(text)
}

// PID implements [hang.Process].
func (p process) PID() int { return p.pid }

// Process implements [uverbs.Caller].
func (c *caller) Process() hang.Process { return c.process }

// Stack implements [devfile.Caller].
func (c *caller) Stack() *diag.Stack { return c.host.log.stacks.Get(c.site) }

// AwaitAcks implements [devfile.Caller].
func (c *caller) AwaitAcks(addr uint64, object, cure string, read *diag.Stack) {
	h, p, call := c.host, c.process, c.Stack()
	h.destroys.Watch(p, addr, func() {
		h.report(diag.Diagnostic{
			Kind: diag.UnackedEvent, Process: p.String(),
			Message: fmt.Sprintf("the call that destroys %s has waited %v for an event that was read and never acknowledged: call %s", object, hang.Patience, cure),
			Events:  []diag.Event{{What: "The object was destroyed", Stack: call}, {What: "An event was last read", Stack: read}},
		})
	})
}

// hintAtSilence tells a user who believes that RDMA was tested, when a library has fallen back to something else.
func (s *supervisor) hintAtSilence() {
	var opener *string
	for _, h := range s.hosts {
		if name := h.opener.Load(); opener == nil {
			opener = name
		}
		for _, d := range h.devices {
			if d.verbs == nil {
				continue
			}
			n := d.verbs.NIC()
			n.Lock()
			counters := n.Engine().Counters()
			n.Unlock()
			// A device that was replaced has taken its counts with it.
			if d.unplugs > 0 || counters.Get(roce.PacketsSent)+counters.Get(roce.PacketsReceived) > 0 {
				return
			}
		}
	}
	if opener != nil {
		s.log.report(diag.Diagnostic{
			Kind: diag.NoTraffic, Process: *opener,
			Message: "opened the device, and yet the run sent no packet: if it was meant to use RDMA, it may have fallen back to TCP or shared memory",
		})
	}
}
