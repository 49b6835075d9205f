package analyze

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// In NVMe over RDMA a command is a SEND of 64 bytes or more from the host, and
// its completion is a SEND of 16 bytes from the target with the same command ID.
const (
	nvmeCommandLen, nvmeCompletionLen = 64, 16

	unknownQueue = -1
	// nvmePatience is how long a command may be outstanding at the end before it is reported.
	nvmePatience = time.Second
	// maxUnconfirmed bounds the would-be commands that are kept of a connection that may not be NVMe-oF.
	maxUnconfirmed = 64
)

// A capsule is what the first stage keeps of a SEND that has the form of a command or a completion.
type capsule struct {
	isCommand, isCompletion bool
	opcode, fabricsType     uint8
	id                      uint16
	status                  uint16 // the type and the code
	queue                   uint16 // of a completion
}

func capsuleOf(p *sighting) (c capsule) {
	const usesSGL, sglType = 0x40, 39
	switch b := p.Payload; {
	case p.PayloadLen == nvmeCompletionLen && len(b) == nvmeCompletionLen:
		return capsule{isCompletion: true, queue: le.Uint16(b[10:]), id: le.Uint16(b[12:]), status: le.Uint16(b[14:]) >> 1 & 0x7ff}
	case p.PayloadLen < nvmeCommandLen || len(b) <= sglType || b[1]&^3 != usesSGL:
	case b[sglType] == 0x01, b[sglType] == 0x40, b[sglType] == 0x4f, b[sglType] == 0: // data in the capsule, under a key, or none
		return capsule{isCommand: true, opcode: b[0], id: le.Uint16(b[2:]), fabricsType: b[4]}
	}
	return c
}

type nvmeCommand struct {
	capsule
	frame int64
	at    time.Duration
}

// An nvmeQueue follows the commands of one connection.
type nvmeQueue struct {
	host        *stream
	id          int
	confirmed   bool // by the CM exchange, or by a completion that fits a command
	outstanding map[uint16]nvmeCommand
	commands    int64
	tallies     map[string]*nvmeTally
}

type nvmeTally struct {
	histogram
	failed int64
}

// followCapsule takes a SEND the first time that it is seen.
func (s *stream) followCapsule(p *sighting) {
	c := s.lane.conn
	if c.nvme == nil {
		h := s.lane.handshake
		if !p.capsule.isCommand || h != nil && (h.protocol != "" && h.protocol != NVMeOF || s.lane != h.toPassive) {
			return
		}
		c.nvme = &nvmeQueue{host: s, id: unknownQueue, outstanding: map[uint16]nvmeCommand{}, tallies: map[string]*nvmeTally{}}
		if h != nil {
			c.nvme.id, c.nvme.confirmed = h.queue, h.protocol == NVMeOF
		}
	}
	switch q := c.nvme; {
	case p.capsule.isCommand && s == q.host && (q.confirmed || len(q.outstanding) < maxUnconfirmed):
		q.commands++
		q.outstanding[p.capsule.id] = nvmeCommand{p.capsule, p.frame, p.at}
	case p.capsule.isCompletion && s != q.host && !s.lane.isGuess():
		q.complete(p)
	}
}

func (q *nvmeQueue) complete(p *sighting) {
	done := p.capsule
	command, known := q.outstanding[done.id]
	if !known || !q.confirmed && done.status != 0 {
		return
	}
	delete(q.outstanding, done.id)
	if q.confirmed = true; q.id == unknownQueue && command.opcode != nvmeFabrics {
		q.id = int(done.queue)
	}
	name := q.name(command.capsule)
	t := q.tallies[name]
	if t == nil {
		t = new(nvmeTally)
		q.tallies[name] = t
	}
	if t.add(p.arrival - command.at); done.status == 0 {
		return
	}
	t.failed++
	p.mark = cmp.Or(p.mark, Failed)
	status := nvmeStatus(done.status, command.opcode == nvmeFabrics)
	q.host.event(NVMeError, name+status, p, nil, func(f *finding) {
		f.say("%s failed the NVMe command %s (ID %#x) from %s with %s", q.host.path.to(), name, done.id, q.host.path.from(), status).
			because("the target refused the command or could not carry it out; the network delivered it")
		f.cite(command.frame)
		if q.id == 0 && command.opcode != nvmeFabrics && (done.status <= nvmeInvalidField || done.status == nvmeInvalidLogPage) {
			f.Severity = Note
			f.because("a host probes for optional features in this way, and carries on without them")
		}
	})
}

// conclude reports the commands that the target has not completed. An asynchronous event request waits for its event.
func (q *nvmeQueue) conclude(c *connection, end time.Duration) *NVMe {
	if !q.confirmed {
		return nil
	}
	d := &NVMe{Commands: q.commands, ByCommand: []NVMeCommands{}}
	if q.id != unknownQueue {
		d.Queue = new(q.id)
	}
	for _, name := range slices.Sorted(maps.Keys(q.tallies)) {
		t := q.tallies[name]
		d.ByCommand = append(d.ByCommand, NVMeCommands{Command: name, Failed: t.failed, Spread: t.spread()})
		d.Completed, d.Failed = d.Completed+t.samples, d.Failed+t.failed
	}
	complete := true // the capture has all that the target sent
	for _, s := range c.streams() {
		complete = complete && len(s.unseen) == 0 && s.findings.find(CaptureLoss, "") == nil
	}
	if h := c.lane.handshake; h != nil && h.closedAt != 0 {
		end = h.closedTime
	}
	for _, command := range slices.SortedFunc(maps.Values(q.outstanding), func(x, y nvmeCommand) int { return cmp.Compare(x.frame, y.frame) }) {
		if q.id <= 0 && command.opcode == nvmeAsyncEvent {
			continue
		}
		if d.Outstanding++; end-command.at < nvmePatience || !complete || q.host.lane.peer == nil || q.host.lane.isGuess() {
			continue
		}
		q.host.event(NVMeError, "outstanding", &sighting{frame: command.frame, at: command.at}, nil, func(f *finding) {
			f.say("%s has not completed the NVMe command %s (ID %#x) from %s after %s",
				q.host.path.to(), q.name(command.capsule), command.id, q.host.path.from(), Duration(end-command.at)).
				because("the target or its storage has stopped, unless another finding shows that the connection has")
			f.cost = end - command.at
		})
	}
	return d
}

func (q *nvmeQueue) name(c capsule) string {
	names, code, kind := nvmeIOCommands, c.opcode, "I/O"
	if c.opcode == nvmeFabrics {
		names, code, kind = nvmeFabricsCommands, c.fabricsType, "fabrics"
	} else if q.id == 0 {
		names, kind = nvmeAdminCommands, "admin"
	}
	if name, known := names[code]; known {
		return name
	}
	return fmt.Sprintf("%s %#02x", kind, code)
}

// mayBeCapsule reports whether the packet starts a SEND of RC.
func mayBeCapsule(op wire.Opcode) bool {
	return op.Transport() == wire.RC && op.Has(wire.IsSend) && op.Has(wire.IsFirst)
}
