package roce

import (
	"fmt"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// Access is a set of rights to a region, a window or a QP.
type Access uint32

// The rights. Local reading is always allowed.
const (
	LocalWrite      Access = 1 << 0
	RemoteWrite     Access = 1 << 1
	RemoteRead      Access = 1 << 2
	RemoteAtomic    Access = 1 << 3
	WindowBind      Access = 1 << 4
	ZeroBased       Access = 1 << 5 // addresses count from the start of the region or window
	FlushGlobal     Access = 1 << 8
	FlushPersistent Access = 1 << 9

	needsLocalWrite = RemoteWrite | RemoteAtomic
)

// A grant is what a key stands for: a region, or a window's view of one.
// A key is a random 24-bit index and an 8-bit tag.
type grant struct {
	key    uint32
	pd     *PD
	memory Memory // nil while a window is unbound
	addr   uint64 // in memory
	iova   uint64 // what requests call addr
	length uint64
	access Access

	windows int // how many are bound to a region

	window WindowType // 0 for a region
	region *grant     // that a window is bound to
	qp     *QP        // that a window of type 2 is bound through
}

// addGrant gives g the chosen key or, if that is nil, a random one.
func (pd *PD) addGrant(g *grant, chosen *uint32) error {
	d := pd.device
	if len(d.keys) >= MaxKeys {
		return refusal.New(syscall.ENOMEM, "the device has its limit of %d regions and windows", MaxKeys)
	}
	var err error
	if g.window == 0 {
		err = d.model.Room("regions", len(d.keys)-d.windows, d.model.Regions)
	} else if err = d.model.Room("windows", d.windows, d.model.Windows); err == nil {
		d.windows++
	}
	if err != nil {
		return err
	}
	if chosen != nil {
		if g.key = *chosen; d.keys[g.key>>8] != nil {
			return refusal.New(syscall.EEXIST, "the key %#x has the upper 24 bits of %#x, which is in use: choose another", g.key, d.keys[g.key>>8].key)
		}
	}
	for chosen == nil && (g.key>>8 == 0 || d.keys[g.key>>8] != nil) {
		g.key = uint32(d.config.Random())
	}
	g.pd = pd
	d.keys[g.key>>8] = g
	pd.users++
	return nil
}

// remove withdraws the key, if that has not been done.
func (g *grant) remove() {
	if d := g.pd.device; d.keys[g.key>>8] == g {
		delete(d.keys, g.key>>8)
		g.pd.users--
		g.memory = nil
		if g.window != 0 {
			d.windows--
		}
	}
}

func (g *grant) covers(addr, length uint64) bool {
	return addr >= g.iova && addr-g.iova <= g.length && length <= g.length-(addr-g.iova)
}

func (g *grant) extent(addr uint64, length int) extent {
	return extent{g.memory, g.addr + (addr - g.iova), length}
}

// A denial is why a key does not give access. It is empty if the key does.
type denial string

// A claim is a request's use of a key.
type claim struct {
	key    uint32
	addr   uint64
	length uint64
	need   Access
}

func (c claim) explain(why denial) string {
	return fmt.Sprintf("%d bytes at %#x with key %#x: %s", c.length, c.addr, c.key, why)
}

func (pd *PD) lookup(key uint32) (*grant, denial) {
	g := pd.device.keys[key>>8]
	switch {
	case g == nil || g.key != key:
		return nil, "no region or window has that key"
	case g.pd != pd:
		return nil, "the key belongs to another PD"
	}
	return g, ""
}

func (g *grant) allows(c claim) denial {
	switch missing := c.need &^ g.access; {
	case missing&LocalWrite != 0:
		return "the region lacks local write access"
	case missing&RemoteWrite != 0:
		return "the key lacks remote write access"
	case missing&RemoteRead != 0:
		return "the key lacks remote read access"
	case missing&RemoteAtomic != 0:
		return "the key lacks remote atomic access"
	case missing&WindowBind != 0:
		return "the region lacks the right to bind windows"
	case missing != 0:
		return "the key lacks that kind of flush access"
	case !g.covers(c.addr, c.length):
		return "the range is not inside what the key covers"
	}
	return ""
}

// checkLocal checks a key that the application gave.
func (pd *PD) checkLocal(c claim) (*grant, denial) {
	g, why := pd.lookup(c.key)
	switch {
	case why != "":
		return nil, why
	case g.window != 0:
		return nil, "the key is a window's, which only a peer can use"
	}
	return g, g.allows(c)
}

// lookupRemote finds a key that the peer gave.
func (qp *QP) lookupRemote(key uint32) (*grant, denial) {
	g, why := qp.pd.lookup(key)
	switch {
	case why != "":
		return nil, why
	case g.memory == nil:
		return nil, "the window is not bound, or has been invalidated"
	case g.qp != nil && g.qp != qp:
		return nil, "the window was bound through another QP"
	}
	return g, ""
}

// locateRemote checks a peer's claim and returns its first n bytes, valid until the next locate.
// An empty claim needs no key.
func (qp *QP) locateRemote(c claim, n int) ([]extent, denial) {
	if c.length == 0 {
		return nil, ""
	}
	g, why := qp.lookupRemote(c.key)
	if why == "" {
		why = g.allows(c)
	}
	if why != "" {
		return nil, why
	}
	d := qp.device
	d.extents = append(d.extents[:0], g.extent(c.addr, n))
	return d.extents, ""
}

// locate returns n bytes at an offset into spans that are long enough, or says
// what is wrong. Keys are checked for every packet, so a closed region is never touched.
func (pd *PD) locate(spans []Span, offset, n uint64, need Access) (extents []extent, problem string) {
	extents = pd.device.extents[:0]
	for i := 0; n > 0; i++ {
		s := &spans[i]
		length := uint64(s.Length)
		if offset >= length {
			offset -= length
			continue
		}
		c := claim{s.Key, s.Addr, length, need}
		g, why := pd.checkLocal(c)
		if why != "" {
			return nil, c.explain(why)
		}
		take := min(n, length-offset)
		extents = append(extents, g.extent(s.Addr+offset, int(take)))
		offset, n = 0, n-take
	}
	pd.device.extents = extents
	return extents, ""
}
