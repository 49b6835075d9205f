package roce

import (
	"fmt"
	"reflect"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A Region describes memory to register.
type Region struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	Memory Memory
	Addr   uint64 // the start, in Memory
	Length uint64
	IOVA   uint64 // the start, as requests name it
	Access Access // bits that this package does not define are ignored
	// Key, if set, is the key to have in place of a random one. No other key may share its upper 24 bits. Reregister ignores it.
	Key *uint32
}

// An MR is a registered region.
type MR struct{ grant grant }

// Register makes a region usable by the domain's QPs.
func (pd *PD) Register(r Region) (*MR, error) {
	mr := new(MR)
	if err := mr.grant.describe(&pd.device.model, r); err != nil {
		return nil, err
	}
	if err := pd.addGrant(&mr.grant, r.Key); err != nil {
		return nil, err
	}
	return mr, nil
}

// Reregister gives the region another domain, range or rights. The region keeps its key, and stays
// as it was if the call fails. It fails with EBUSY while windows are bound to the region.
func (mr *MR) Reregister(pd *PD, r Region) error {
	g := &mr.grant
	switch {
	case g.memory == nil:
		return refusal.Invalid("register memory again: the region is closed")
	case pd.device != g.pd.device:
		return refusal.Invalid("register memory again: the PD belongs to another device")
	case g.windows > 0:
		return refusal.New(syscall.EBUSY, "register memory again: %d windows are bound to the region: unbind or close them first", g.windows)
	}
	pd.device.catchUp()
	if err := g.describe(&pd.device.model, r); err != nil {
		return err
	}
	g.pd.users--
	g.pd = pd
	pd.users++
	return nil
}

func (g *grant) describe(m *adapter.Model, r Region) error {
	if r.Access&ZeroBased != 0 {
		r.IOVA = 0
	}
	switch last := max(r.Length, 1) - 1; {
	case r.Memory == nil:
		return refusal.Invalid("register memory: the region has no memory")
	case !reflect.ValueOf(r.Memory).Comparable():
		return refusal.Invalid("register memory: values of %T cannot be compared: give a pointer to one", r.Memory)
	case r.Access&needsLocalWrite != 0 && r.Access&LocalWrite == 0:
		return refusal.Invalid("register memory: remote write and atomic access need local write access too")
	case r.Access&(FlushGlobal|FlushPersistent) != 0 && m.NoFlush:
		return fmt.Errorf("register memory: %w", m.Lacks("FLUSH, and so no flush access"))
	case r.Length > m.RegionSize:
		return refusal.Invalid("register memory: the region has %d bytes, and the limit of %s is %d", r.Length, m.Name, m.RegionSize)
	case r.Addr+last < r.Addr || r.IOVA+last < r.IOVA:
		return refusal.Invalid("register memory: %d bytes at %#x, iova %#x, pass the end of the address space", r.Length, r.Addr, r.IOVA)
	}
	g.memory, g.addr, g.length, g.iova, g.access = r.Memory, r.Addr, r.Length, r.IOVA, r.Access
	return nil
}

// Key returns the region's key, for both local and remote use.
func (mr *MR) Key() uint32 { return mr.grant.key }

// Close withdraws the key, after which the memory is never touched. It fails
// with EBUSY while windows are bound to the region.
func (mr *MR) Close() error {
	if n := mr.grant.windows; n > 0 {
		return refusal.New(syscall.EBUSY, "close region: %d windows are bound to it: unbind or close them first", n)
	}
	mr.grant.remove()
	return nil
}
