package ucma

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
)

const maxChannels = 1 << 14

// A Channel is one open file.
type Channel struct {
	s      *Service
	owner  devfile.Owner
	pipe   *devfile.Pipe
	ids    map[*id]struct{}
	events []*event
	token  token
}

// Open returns the descriptor of a new channel, which lives until its last close.
func (s *Service) Open(owner devfile.Owner) (*os.File, error) {
	pipe, theirs, err := devfile.NewPipe(shim.ModeCM)
	if err != nil {
		return nil, err
	}
	ch := &Channel{s: s, owner: owner, pipe: pipe, ids: map[*id]struct{}{}}
	s.lock()
	defer s.unlock()
	if len(s.channels) >= maxChannels {
		pipe.Close()
		theirs.Close()
		return nil, refusal.New(syscall.ENFILE, "the host has %d event channels, which is its limit", maxChannels)
	}
	s.channels[pipe.ID] = ch
	go func() {
		pipe.Wait()
		s.lock()
		defer s.unlock()
		ch.close()
	}()
	return theirs, nil
}

func (ch *Channel) close() {
	if ch.s.channels[ch.pipe.ID] != ch {
		return
	}
	delete(ch.s.channels, ch.pipe.ID)
	ch.pipe.Close()
	ch.events = nil
	for id := range ch.ids {
		id.destroy()
	}
}

// A call is one command in progress. Its handler runs with the service locked.
type call struct {
	*Channel
	caller  devfile.Caller
	room    int // for the response
	at      uint64
	out     []byte
	remarks []string // told if the command succeeds
}

type command struct {
	name    string
	run     func(*call, []byte) error
	minRoom int
}

// handle adapts a handler to the bytes of its command.
func handle[T any](name string, minRoom int, run func(*call, *T) error) command {
	return command{name, func(c *call, data []byte) error {
		in, _, err := devfile.Decode[T](data)
		if err != nil {
			return refusal.Invalid("%v", err)
		}
		return run(c, in)
	}, minRoom}
}

// getOption is the command that Linux has a number for and has never served.
const getOption = 13

var commands = map[uint32]command{
	0:  handle("rdma_create_id", 4, (*call).createID),
	1:  handle("rdma_destroy_id", 4, (*call).destroyID),
	2:  handle("rdma_bind_addr", 0, (*call).bindIP),
	3:  handle("rdma_resolve_addr", 0, (*call).resolveIP),
	4:  handle("rdma_resolve_route", 0, (*call).resolveRoute),
	5:  handle("query route", binary.Size(queryRouteResponse{})-indexSize, (*call).queryRoute),
	6:  handle("rdma_connect", 0, (*call).connect),
	7:  handle("rdma_listen", 0, (*call).listen),
	8:  handle("rdma_accept", 0, (*call).accept),
	9:  handle("rdma_reject", 0, (*call).reject),
	10: handle("rdma_disconnect", 0, (*call).disconnect),
	11: handle("rdma_init_qp_attr", binary.Size(qpAttr{}), (*call).initQPAttr),
	12: handle("rdma_get_cm_event", binary.Size(eventResponse{})-12, (*call).getEvent),
	14: handle("rdma_set_option", 0, (*call).setOption),
	15: handle("rdma_notify", 0, (*call).notify),
	16: handle("rdma_join_multicast", 4, (*call).joinIP),
	17: handle("rdma_leave_multicast", 4, (*call).leave),
	18: handle("rdma_migrate_id", 4, (*call).migrate),
	19: handle("query", 0, (*call).query),
	20: handle("rdma_bind_addr", 0, (*call).bind),
	21: handle("rdma_resolve_addr", 0, (*call).resolveAddr),
	22: handle("rdma_join_multicast", 4, (*call).join),
	24: handle("rdma_write_cm_event", 0, (*call).writeEvent),
}

// Write runs the command that a program has written to the channel.
func (ch *Channel) Write(caller devfile.Caller, addr, length uint64) error {
	data := make([]byte, min(length, 1024))
	if err := caller.CopyIn(addr, data); err != nil {
		return err
	}
	h, body, err := devfile.Decode[header](data)
	if err != nil || uint64(h.In)+8 > length {
		return refusal.Invalid("a write of %d bytes to rdma_cm holds no whole command", length)
	}
	cmd, known := commands[h.Command]
	if h.Command == getOption {
		return syscall.ENOSYS
	} else if !known {
		return syscall.EINVAL
	}
	c := &call{Channel: ch, caller: caller, room: int(h.Out)}
	if err := c.run(cmd, body[:min(len(body), int(h.In))]); err != nil {
		return devfile.Doing(cmd.name, err)
	}
	for _, remark := range c.remarks {
		ch.s.Explain(fmt.Sprintf("%s: %s: %s", ch.owner.Name, cmd.name, remark))
	}
	if c.out == nil {
		return nil
	}
	return caller.CopyOut(c.at, c.out)
}

func (c *call) run(cmd command, body []byte) error {
	c.s.lock()
	defer c.s.unlock()
	defer c.signal()
	if err := c.needRoom(cmd.minRoom); err != nil {
		return err
	}
	if c.s.channels[c.pipe.ID] != c.Channel {
		return syscall.ENODEV
	}
	return cmd.run(c, body)
}

func (c *call) needRoom(size int) error {
	if c.room < size {
		return refusal.New(syscall.ENOSPC, "the response needs %d bytes and has %d", size, c.room)
	}
	return nil
}

// remark tells the user of something that Linux accepts, and that is probably a mistake.
func (c *call) remark(format string, args ...any) {
	c.remarks = append(c.remarks, fmt.Sprintf(format, args...))
}

// tolerate tells the user of something that Linux refuses. It does no harm here, and programs
// that run under softrdma may depend on it.
func (c *call) tolerate(what string) { c.remark("%s, which Linux refuses with EINVAL", what) }

// unlocked does something that may wait. Handlers call it before they rely on any ID.
func (c *call) unlocked(do func()) {
	c.s.unlock()
	defer c.s.lock()
	do()
}

func respond[T any](c *call, at uint64, response T) error {
	out := devfile.Encode(response)
	c.at, c.out = at, out[:min(len(out), c.room)]
	return nil
}
