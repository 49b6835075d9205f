package uverbs

import (
	"encoding/binary"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// The structures of rdma_user_ioctl_cmds.h.

type ioctlHeader struct {
	Length, Object, Method, Attrs uint16
	_                             [16]byte
}

type ioctlAttr struct {
	ID, Length, _, _ uint16
	Data             uint64 // an address, or the value itself if that is an input that fits
}

const maxAttrs = 32

// attrs holds the arguments of a method. One that is missing reads as empty.
type attrs map[uint16]ioctlAttr

func (a attrs) number(id uint16) uint64 { return a[id].Data }

func (a attrs) output(id uint16) buffer { return buffer{a[id].Data, int(a[id].Length)} }

func (a attrs) input(from Caller, id uint16) ([]byte, error) {
	attr := a[id]
	if attr.Length <= 8 {
		return binary.NativeEndian.AppendUint64(nil, attr.Data)[:attr.Length], nil
	}
	data := make([]byte, attr.Length)
	return data, from.CopyIn(attr.Data, data)
}

// methods holds, by object and number, the few that have no form as a written command. For all
// the others libibverbs falls back to that form, which it sends through the first.
var methods = map[[2]uint16]func(*Context, Caller, attrs) error{
	{0, 0}: (*Context).invokeWrite,
	{0, 5}: (*Context).queryGIDTable,
	{0, 6}: (*Context).queryGID,
	{7, 2}: (*Context).adviseMR,
}

// Ioctl runs the method whose header is at addr.
func (x *Context) Ioctl(caller Caller, addr uint64) error {
	h, err := devfile.Load[ioctlHeader](caller, addr)
	if err != nil {
		return err
	}
	method := methods[[2]uint16{h.Object, h.Method}]
	if method == nil {
		return syscall.EPROTONOSUPPORT
	}
	const headerSize, attrSize = 24, 16
	if h.Attrs > maxAttrs || h.Length != headerSize+h.Attrs*attrSize {
		return refusal.Invalid("an ioctl of %d bytes claims %d attributes", h.Length, h.Attrs)
	}
	data := make([]byte, h.Attrs*attrSize)
	if err := caller.CopyIn(addr+headerSize, data); err != nil {
		return err
	}
	all := attrs{}
	for range h.Attrs {
		var attr *ioctlAttr
		if attr, data, err = devfile.Decode[ioctlAttr](data); err != nil {
			return err
		}
		all[attr.ID] = *attr
	}
	return method(x, caller, all)
}

func (x *Context) invokeWrite(caller Caller, a attrs) (err error) {
	const coreIn, coreOut, number, driverIn, driverOut = 0, 1, 2, 0x1000, 0x1001
	c := &call{Context: x, caller: caller, response: a.output(coreOut), driverResponse: a.output(driverOut)}
	if c.in, err = a.input(caller, coreIn); err != nil {
		return err
	}
	if c.driverIn, err = a.input(caller, driverIn); err != nil {
		return err
	}
	cmd, err := lookup(uint32(a.number(number)))
	if err != nil {
		return err
	}
	if len(c.in) == 0 && cmd.inSize > 0 {
		return syscall.ENOSPC // this is how libibverbs learns that the method exists
	}
	return c.run(cmd)
}
