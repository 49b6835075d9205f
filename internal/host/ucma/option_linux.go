package ucma

import (
	"encoding/binary"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/wire"
)

// An option is a level and a name.
type option [2]uint32

var (
	optionTOS        = option{0, 0}
	optionReuseAddr  = option{0, 1}
	optionAFOnly     = option{0, 2}
	optionAckTimeout = option{0, 3}
	optionPath       = option{1, 1}

	optionSizes = map[option]uint32{optionTOS: 1, optionReuseAddr: 4, optionAFOnly: 4, optionAckTimeout: 1}
)

// maxOption is as much of an option's value as is read. It holds 56 paths.
const maxOption = 4096

func (c *call) setOption(in *setOption) error {
	value := make([]byte, min(in.Length, maxOption))
	var err error
	if c.unlocked(func() { err = c.caller.CopyIn(in.Value, value) }); err != nil {
		return err
	}
	return c.with(in.ID, func(id *id) error {
		name := option{in.Level, in.Name}
		switch size, known := optionSizes[name]; {
		case name == optionPath:
			return c.setPath(id, value)
		case !known:
			return refusal.New(syscall.ENOSYS, "there is no option %d at level %d", in.Name, in.Level)
		case in.Length != size:
			return refusal.Invalid("option %d has a length of %d, not %d", in.Name, size, in.Length)
		case name == optionTOS:
			id.Options.TrafficClass = value[0]
		case name == optionAckTimeout:
			return c.setAckTimeout(id, value[0])
		default:
			c.setFlag(id, name, binary.NativeEndian.Uint32(value) != 0)
		}
		return nil
	})
}

func (c *call) setFlag(id *id, name option, on bool) {
	switch {
	case id.Listening():
		c.tolerate("the option comes after rdma_listen")
	case name == optionReuseAddr && !on && id.LocalAddr().IsValid():
		c.tolerate("REUSEADDR is turned off after the ID was bound")
	case name == optionAFOnly && id.Path().Remote.IsValid():
		c.tolerate("AFONLY comes after rdma_resolve_addr")
	}
	if name == optionReuseAddr {
		id.Options.ReuseAddr = on
	} else {
		id.Options.AFOnly, id.Options.AnyFamily = on, !on
	}
}

func (c *call) setAckTimeout(id *id, code uint8) error {
	const longest = 31
	if id.Transport() != wire.RC {
		return refusal.Invalid("only RC has an ACK timeout")
	}
	if code > longest {
		c.remark("an ACK timeout is an exponent from 0 to %d, so %d is taken as %d, which is over two hours", longest, code, longest)
	}
	id.Options.AckTimeout, id.Options.NoAckTimeout = min(code, longest), code == 0
	return nil
}

// setPath takes the route from the first of the program's path records that serves both ways.
func (c *call) setPath(id *id, records []byte) error {
	for len(records) > 0 {
		p, rest, err := devfile.Decode[pathData](records)
		if err != nil {
			break
		}
		if records = rest; p.Flags == pathBothWays {
			flow := binary.BigEndian.Uint32(p.FlowAndHops[:])
			return id.SetRoute(cm.Path{
				MTU: size.MTUBytes(p.MTU & pathValueMask), FlowLabel: flow >> 8 & (1<<20 - 1), HopLimit: uint8(flow), TrafficClass: p.TrafficClass,
			})
		}
	}
	c.tolerate("no path record is marked as primary and bidirectional")
	return id.ResolveRoute()
}
