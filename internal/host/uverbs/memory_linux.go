package uverbs

import (
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

// The access flags that package roce does not know.
const (
	accessOnDemand = 1 << 6
	accessKnown    = 1<<10 - 1
	accessOptional = 1<<30 - 1<<20 // a device may ignore these
)

func (c *call) allocPD(_ *uint64, out *handleOnly) error {
	if c.pds.Len() >= maxObjects {
		return full("PDs", maxObjects)
	}
	out.Handle = c.pds.Add(c.device.nic.Engine().AllocPD())
	return nil
}

func (c *call) deallocPD(in *handleOnly, _ *none) error {
	return remove(&c.pds, "PD", in.Handle, (*roce.PD).Close)
}

// regMR pins nothing, so every region is in truth on demand. The others are checked as Linux would.
func (c *call) regMR(in *regMR, out *regMRResponse) error {
	const action = "register memory"
	access, page := roce.Access(in.Access), uint64(os.Getpagesize())
	switch {
	case access&^(accessKnown|accessOptional) != 0:
		return refusal.Invalid("%s: access flags %#x are unknown", action, access&^(accessKnown|accessOptional))
	case in.Length == 0:
		return refusal.Invalid("%s: the length is 0", action)
	case in.Addr%page != in.IOVA%page:
		return refusal.Invalid("%s: address %#x and iova %#x lie differently within a page", action, in.Addr, in.IOVA)
	case access&accessOnDemand == 0:
		write := access&(roce.LocalWrite|roce.WindowBind) != 0
		if err := c.unlocked(func() error { return c.caller.CheckMapped(in.Addr, in.Length, write) }); err != nil {
			return devfile.Doing(action, err)
		}
	}
	pd, err := find(&c.pds, "PD", in.PD)
	if err != nil {
		return err
	}
	mr, err := pd.Register(roce.Region{Memory: c.caller.Memory(), Addr: in.Addr, Length: in.Length, IOVA: in.IOVA, Access: access})
	if err != nil {
		return err
	}
	*out = regMRResponse{c.mrs.Add(mr), mr.Key(), mr.Key()}
	return nil
}

func (c *call) deregMR(in *handleOnly, _ *none) error {
	return remove(&c.mrs, "region", in.Handle, (*roce.MR).Close)
}

// adviseMR checks a request to prefetch. There is nothing to fetch: the device has no page tables.
func (x *Context) adviseMR(_ Caller, a attrs) error {
	const pd, advice, lastAdvice = 0, 1, 2
	if a.number(advice) > lastAdvice {
		return refusal.New(syscall.EOPNOTSUPP, "advise on memory: there is no advice %d", a.number(advice))
	}
	return x.locked(func() error {
		_, err := find(&x.pds, "PD", uint32(a.number(pd)))
		return err
	})
}

func (c *call) allocMW(in *allocMW, out *allocMWResponse) error {
	pd, err := find(&c.pds, "PD", in.PD)
	if err != nil {
		return err
	}
	mw, err := pd.AllocMW(roce.WindowType(in.Type))
	if err != nil {
		return err
	}
	*out = allocMWResponse{c.mws.Add(mw), mw.Key()}
	return nil
}

func (c *call) deallocMW(in *handleOnly, _ *none) error {
	return remove(&c.mws, "window", in.Handle, func(mw *roce.MW) error { mw.Close(); return nil })
}
