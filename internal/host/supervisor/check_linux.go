package supervisor

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/stacks"
	"github.com/softrdma/softrdma/roce"
)

// inspect takes a note that the shim sends under --check, and that concerns no one context.
func (h *host) inspect(c *caller, addr uint64) error {
	note, err := devfile.Load[shim.Note](c, addr)
	if err != nil || !h.config.Check {
		return syscall.EINVAL
	}
	if note.Kind == shim.Stack {
		note.Value = uint64(h.log.stacks.Add(c.returns(note), c.maps()))
		return c.CopyOut(addr, devfile.Encode(note))
	}
	for _, verbs := range h.plugged() { // the process is exiting
		verbs.ReleaseHeld()
	}
	return nil
}

// lose tells the devices which of a process's pages a call has taken away.
func (h *host) lose(c *caller, addr uint64) error {
	loss, err := devfile.Load[shim.Loss](c, addr)
	if err != nil || !h.config.Check {
		return syscall.EINVAL
	}
	tell := func(start, end uint64) {
		part := *loss
		part.Start, part.End = start, end
		for _, verbs := range h.plugged() {
			verbs.Lose(c.process, part)
		}
	}
	page := uint64(os.Getpagesize())
	start, end := loss.Start, (loss.End+page-1)/page*page
	switch {
	case loss.Kind == shim.Freed:
		tell(start, loss.End)
	case start%page != 0: // Linux will refuse the call
	case loss.Kind == shim.Unmapped || loss.Kind == shim.Replaced:
		tell(start, end)
	default:
		for line := range strings.Lines(c.maps()) {
			m := stacks.ParseMapping(line)
			// Shared memory gets the same pages back after it is trimmed.
			if loss.Kind == shim.Trimmed && strings.HasSuffix(m.Permissions, "p") {
				tell(max(m.Start, start), min(m.End, end))
			} else if loss.Kind == shim.Detached && m.Start-m.Offset == start && strings.HasPrefix(m.Path, "/SYSV") {
				tell(m.Start, m.End)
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
	if !procIsOurs() {
		return ""
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.thread()))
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

// starting takes note of an MPI job, which may leave the device unopened.
func (h *host) starting(program string) {
	if name, _, _ := strings.Cut(filepath.Base(program), "."); name == "mpirun" || name == "mpiexec" {
		h.ranMPI.Store(true)
	}
}

// hintAtSilence tells a user who believes that RDMA was tested, when a library has fallen back to something else.
func (s *supervisor) hintAtSilence() {
	var opener *string
	ranMPI := false
	for _, h := range s.hosts {
		ranMPI = ranMPI || h.ranMPI.Load()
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
	} else if ranMPI {
		cause := "Debian's Open MPI uses TCP or shared memory " +
			"unless it is given --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any, with UCX_TLS=rc,ud,self"
		if s.cluster != nil { // whose variables stand in for those flags
			cause = "if the job was meant to use RDMA, check that its MPI has UCX and that no flag selects TCP"
		}
		s.log.report(diag.Diagnostic{Kind: diag.NoTraffic, Message: "the MPI job never opened the device, and the run sent no packet: " + cause})
	}
}
