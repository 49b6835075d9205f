package uverbs

import (
	"encoding/binary"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/roce"
)

// A Caller is the process that makes one system call.
type Caller interface {
	devfile.Caller
	// Memory returns its address space, for use after the call.
	Memory() roce.Memory
	// CheckMapped refuses a range that is not all mapped, readable and, if asked, writable.
	CheckMapped(addr, length uint64, write bool) error
	// Rights returns its limit and capabilities. It does not wait for the process.
	Rights() Rights
	// Process returns what the hints about hangs need of it, or nil.
	Process() hang.Process
	// Page returns the ID of its [Page].
	Page() uint32
	// Watch has the shim hook the calls on the ibv_cq at an address.
	Watch(cq uint64)
}

// A buffer is a range of the caller's memory.
type buffer struct {
	addr uint64
	size int
}

// A call is one command in progress. Its handler runs with the device locked, and leaves here what
// is to be done for the caller afterwards.
type call struct {
	*Context
	caller                   Caller
	in, driverIn             []byte
	response, driverResponse buffer

	out, driverOut []byte
	descriptor     *os.File // goes in the first field of the response
	watch          []uint64
	pinned         bool // Linux would have pinned pages anew
}

type command struct {
	run             func(*call) error
	inSize, outSize int
}

// handle adapts a handler to the bytes of its command and its response.
func handle[In, Out any](run func(*call, *In, *Out) error) command {
	cmd := command{inSize: binary.Size(new(In)), outSize: binary.Size(new(Out))}
	cmd.run = func(c *call) error {
		in, _, err := devfile.Decode[In](c.in)
		if err != nil {
			return err
		}
		var out Out
		if err := run(c, in, &out); err != nil {
			return err
		}
		c.out = devfile.Encode(out)
		return nil
	}
	return cmd
}

const (
	getContext   = 0
	extendedForm = 1 << 31
)

var commands = map[uint32]command{
	getContext: handle((*call).getContext),
	1:          handle((*call).queryDevice),
	2:          handle((*call).queryPort),
	3:          handle((*call).allocPD),
	4:          handle((*call).deallocPD),
	5:          handle((*call).createAH),
	8:          handle((*call).destroyAH),
	9:          handle((*call).regMR),
	11:         handle((*call).reregMR),
	13:         handle((*call).deregMR),
	14:         handle((*call).allocMW),
	16:         handle((*call).deallocMW),
	17:         handle((*call).createChannel),
	18:         handle((*call).createCQ),
	19:         handle((*call).resizeCQ),
	20:         handle((*call).destroyCQ),
	23:         handle((*call).notifyCQ),
	24:         handle((*call).createQP),
	25:         handle((*call).queryQP),
	26:         handle((*call).modifyQP),
	27:         handle((*call).destroyQP),
	28:         handle((*call).postSend),
	30:         handle((*call).attach),
	31:         handle((*call).detach),
	32:         handle((*call).createSRQ),
	33:         handle((*call).modifySRQ),
	34:         handle((*call).querySRQ),
	35:         handle((*call).destroySRQ),
	39:         handle((*call).createSRQEx),

	extendedForm | 1:  handle((*call).queryDeviceEx),
	extendedForm | 18: handle((*call).createCQEx),
	extendedForm | 24: handle((*call).createQPEx),
}

func lookup(number uint32) (command, error) {
	cmd, known := commands[number]
	if !known {
		return cmd, refusal.New(syscall.EOPNOTSUPP, "the device does not have command %#x, and neither does rxe's provider", number)
	}
	return cmd, nil
}

type writeHeader struct {
	Command           uint32
	InWords, OutWords uint16
}

type extendedHeader struct {
	Response                      uint64
	DriverInWords, DriverOutWords uint16
	_                             uint32
}

// Write runs the command that a program has written to the file.
func (x *Context) Write(caller Caller, addr, length uint64) error {
	const longest = 4096
	data := make([]byte, min(length, longest))
	if err := caller.CopyIn(addr, data); err != nil {
		return err
	}
	malformed := refusal.Invalid("a write of %d bytes to the device is not one whole command", length)
	h, body, err := devfile.Decode[writeHeader](data)
	if err != nil || length > longest {
		return malformed
	}
	cmd, err := lookup(h.Command)
	if err != nil {
		return err
	}
	c := &call{Context: x, caller: caller}
	if h.Command&extendedForm == 0 {
		if uint64(h.InWords)*4 != length || len(body) < cmd.inSize {
			return malformed
		}
		c.in, c.driverIn = body[:cmd.inSize], body[cmd.inSize:]
		if cmd.outSize > 0 {
			c.splitResponse(binary.NativeEndian.Uint64(body), min(int(h.OutWords)*4, cmd.outSize), int(h.OutWords)*4-cmd.outSize)
		}
		return c.run(cmd)
	}
	ex, body, err := devfile.Decode[extendedHeader](body)
	if err != nil || len(body) != (int(h.InWords)+int(ex.DriverInWords))*8 {
		return malformed
	}
	c.in, c.driverIn = body[:int(h.InWords)*8], body[int(h.InWords)*8:]
	c.splitResponse(ex.Response, int(h.OutWords)*8, int(ex.DriverOutWords)*8)
	return c.run(cmd)
}

// splitResponse notes that the driver's part of the response follows the common part.
func (c *call) splitResponse(addr uint64, common, driver int) {
	c.response, c.driverResponse = buffer{addr, common}, buffer{addr + uint64(common), max(driver, 0)}
}

func (c *call) run(cmd command) error {
	if err := c.locked(func() error { return cmd.run(c) }); err != nil {
		return err
	}
	defer c.descriptor.Close()
	if err := c.response.fill(c.caller, c.out); err != nil {
		return err
	}
	if err := c.driverResponse.fill(c.caller, c.driverOut); err != nil {
		return err
	}
	if c.caller.Page() == c.page.id {
		for _, cq := range c.watch {
			c.caller.Watch(cq)
		}
	}
	if c.descriptor != nil {
		return c.caller.Install(c.descriptor, c.response.addr)
	}
	return nil
}

// fill writes as much of data as fits: an older library has shorter structures.
func (b buffer) fill(caller Caller, data []byte) error {
	if data = data[:min(len(data), b.size)]; len(data) == 0 {
		return nil
	}
	return caller.CopyOut(b.addr, data)
}

// extend wraps the response of an extended command.
func extend[T any](c *call, base T) extended[T] {
	out := extended[T]{Base: base}
	out.Length = uint32(min(binary.Size(out), c.response.size))
	return out
}

// locked runs an action on the context's objects, after the sends that were posted before it.
func (x *Context) locked(action func() error) error {
	x.device.nic.Lock()
	defer x.device.nic.Unlock()
	if x.closed {
		return syscall.ENODEV
	}
	if x.page.answerDoorbells() {
		x.device.nic.SendNow()
	}
	return action()
}

// unlocked does something that may wait. A handler calls it before it looks up any object.
func (c *call) unlocked(do func() error) error {
	c.device.nic.Unlock()
	err := do()
	c.device.nic.Lock()
	if c.closed {
		return syscall.ENODEV
	}
	return err
}
