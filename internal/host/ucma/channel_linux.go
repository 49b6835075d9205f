package ucma

import (
	"encoding/binary"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
)

const maxChannels = 1 << 14

// Config describes the device behind a [Service].
type Config struct {
	Manager    *cm.Manager
	Lock       sync.Locker // guards the manager, and sends its packets when released
	GUID       uint64
	GIDs       []netip.Addr
	Neighbours Neighbours        // nil unless the device is on the loopback network
	Explain    func(line string) // must not block
}

// A Service is the rdma_cm interface of one device.
type Service struct {
	Config
	channels  map[devfile.ID]*Channel
	ids       devfile.Table[id]
	groups    devfile.Table[group]
	listeners map[portKey]int
}

// New returns a service with no channels.
func New(cfg Config) *Service {
	return &Service{Config: cfg, channels: map[devfile.ID]*Channel{}, listeners: map[portKey]int{}}
}

// A Channel is one open file.
type Channel struct {
	s      *Service
	owner  string
	pipe   *devfile.Pipe
	ids    map[*id]struct{}
	events []*event
}

// Open returns the descriptor of a new channel, which lives until its last close. Owner names the
// program in explanations.
func (s *Service) Open(owner string) (*os.File, error) {
	pipe, theirs, err := devfile.NewPipe(shim.ModeCM)
	if err != nil {
		return nil, err
	}
	ch := &Channel{s: s, owner: owner, pipe: pipe, ids: map[*id]struct{}{}}
	s.Lock.Lock()
	defer s.Lock.Unlock()
	if len(s.channels) >= maxChannels {
		pipe.Close()
		theirs.Close()
		return nil, refusal.New(syscall.ENFILE, "the device has %d event channels, which is its limit", maxChannels)
	}
	s.channels[pipe.ID] = ch
	go func() {
		pipe.Wait()
		s.Lock.Lock()
		defer s.Lock.Unlock()
		ch.close()
	}()
	return theirs, nil
}

// Channel returns the channel behind a descriptor, or nil.
func (s *Service) Channel(file devfile.ID) *Channel {
	s.Lock.Lock()
	defer s.Lock.Unlock()
	return s.channels[file]
}

// Close closes every channel, which disconnects its peers.
func (s *Service) Close() {
	s.Lock.Lock()
	defer s.Lock.Unlock()
	for _, ch := range s.channels {
		ch.close()
	}
}

// reap closes at once the channels whose last close has yet to be noticed.
func (s *Service) reap() {
	for _, ch := range s.channels {
		if ch.pipe.Abandoned() {
			ch.close()
		}
	}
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

// A call is one command in progress. Its handler runs with the device locked.
type call struct {
	*Channel
	caller devfile.Caller
	room   int // for the response
	at     uint64
	out    []byte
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
			return err
		}
		return run(c, in)
	}, minRoom}
}

var commands = map[uint32]command{
	0:  handle("rdma_create_id", 4, (*call).createID),
	1:  handle("rdma_destroy_id", 4, (*call).destroyID),
	2:  handle("rdma_bind_addr", 0, (*call).bind),
	3:  handle("rdma_resolve_addr", 0, (*call).resolveAddr),
	4:  handle("rdma_resolve_route", 0, (*call).resolveRoute),
	5:  handle("query route", binary.Size(queryRouteResponse{}), (*call).queryRoute),
	6:  handle("rdma_connect", 0, (*call).connect),
	7:  handle("rdma_listen", 0, (*call).listen),
	8:  handle("rdma_accept", 0, (*call).accept),
	9:  handle("rdma_reject", 0, (*call).reject),
	10: handle("rdma_disconnect", 0, (*call).disconnect),
	11: handle("rdma_init_qp_attr", binary.Size(qpAttr{}), (*call).initQPAttr),
	12: handle("rdma_get_cm_event", binary.Size(eventResponse{})-12, (*call).getEvent),
	14: handle("rdma_set_option", 0, (*call).setOption),
	15: handle("rdma_notify", 0, (*call).notify),
	16: handle("rdma_join_multicast", 4, (*call).join),
	17: handle("rdma_leave_multicast", 4, (*call).leave),
	18: handle("rdma_migrate_id", 4, (*call).migrate),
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
	if !known {
		return syscall.ENOSYS
	}
	c := &call{Channel: ch, caller: caller, room: int(h.Out)}
	if err := c.run(cmd, body[:min(len(body), int(h.In))]); err != nil {
		return devfile.Doing(cmd.name, err)
	}
	if c.out == nil {
		return nil
	}
	return caller.CopyOut(c.at, c.out)
}

func (c *call) run(cmd command, body []byte) error {
	c.s.Lock.Lock()
	defer c.s.Lock.Unlock()
	defer c.signal()
	if c.room < cmd.minRoom {
		return refusal.New(syscall.ENOSPC, "the response needs %d bytes and has %d", cmd.minRoom, c.room)
	}
	if c.s.channels[c.pipe.ID] != c.Channel {
		return syscall.ENODEV
	}
	return cmd.run(c, body)
}

// unlocked does something that may wait. Handlers call it before they rely on any ID.
func (c *call) unlocked(do func()) {
	c.s.Lock.Unlock()
	defer c.s.Lock.Lock()
	do()
}

func respond[T any](c *call, at uint64, response T) error {
	out := devfile.Encode(response)
	c.at, c.out = at, out[:min(len(out), c.room)]
	return nil
}
