package analyze

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
	"github.com/softrdma/softrdma/wire"
)

const (
	unknownQueue = -1
	// nvmePatience is how long a command may be outstanding at the end before it is reported.
	nvmePatience = time.Second
	// maxUnconfirmed bounds the would-be commands that are kept of a connection that may not be NVMe-oF.
	maxUnconfirmed = 64
)

type nvmeCommand struct {
	nvme.Capsule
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
		if !p.capsule.IsCommand || h != nil && (h.protocol != "" && h.protocol != NVMeOF || s.lane != h.toPassive) {
			return
		}
		c.nvme = &nvmeQueue{host: s, id: unknownQueue, outstanding: map[uint16]nvmeCommand{}, tallies: map[string]*nvmeTally{}}
		if h != nil {
			c.nvme.id, c.nvme.confirmed = h.queue, h.protocol == NVMeOF
		}
	}
	switch q := c.nvme; {
	case p.capsule.IsCommand && s == q.host && (q.confirmed || len(q.outstanding) < maxUnconfirmed):
		q.commands++
		q.outstanding[p.capsule.ID] = nvmeCommand{p.capsule, p.frame, p.at}
	case p.capsule.IsCompletion && s != q.host && !s.lane.isGuess():
		q.complete(p)
	}
}

func (q *nvmeQueue) complete(p *sighting) {
	done := p.capsule
	command, known := q.outstanding[done.ID]
	if !known || !q.confirmed && done.Status != 0 {
		return
	}
	delete(q.outstanding, done.ID)
	if q.confirmed = true; q.id == unknownQueue && !command.IsFabrics() {
		q.id = int(done.Queue)
	}
	name := command.Name(q.id)
	t := q.tallies[name]
	if t == nil {
		t = new(nvmeTally)
		q.tallies[name] = t
	}
	if t.add(p.arrival - command.at); done.Status == 0 {
		return
	}
	t.failed++
	p.mark = cmp.Or(p.mark, Failed)
	status := command.StatusText(done.Status)
	q.host.event(NVMeError, name+status, p, nil, func(f *finding) {
		f.say("%s failed the NVMe command %s (ID %#x) from %s with %s", q.host.path.to(), name, done.ID, q.host.path.from(), status).
			because("the target refused the command or could not carry it out; the network delivered it")
		f.cite(command.frame)
		if q.id == nvme.AdminQueue && command.IsProbe(done.Status) {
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
		if (q.id == nvme.AdminQueue || q.id == unknownQueue) && command.AwaitsEvent() {
			continue
		}
		if d.Outstanding++; end-command.at < nvmePatience || !complete || q.host.lane.peer == nil || q.host.lane.isGuess() {
			continue
		}
		q.host.event(NVMeError, "outstanding", &sighting{frame: command.frame, at: command.at}, nil, func(f *finding) {
			f.say("%s has not completed the NVMe command %s (ID %#x) from %s after %s",
				q.host.path.to(), command.Name(q.id), command.ID, q.host.path.from(), Duration(end-command.at)).
				because("the target or its storage has stopped, unless another finding shows that the connection has")
			f.cost = end - command.at
		})
	}
	return d
}

// mayBeCapsule reports whether the packet starts a SEND of RC.
func mayBeCapsule(op wire.Opcode) bool {
	return op.Transport() == wire.RC && op.Has(wire.IsSend) && op.Has(wire.IsFirst)
}
