package uverbs

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

func (c *call) allocPD(_ *uint64, out *handleOnly) error {
	if err := c.room(profile.PDs, "PDs", func(x *Context) int { return x.pds.Len() }); err != nil {
		return devfile.Doing("allocate PD", err)
	}
	out.Handle = c.pds.Add(c.device.nic.Engine().AllocPD())
	c.page.inspector.created(c, aPD, out.Handle)
	return nil
}

func (c *call) deallocPD(in *handleOnly, _ *none) error {
	return remove(&c.pds, "PD", in.Handle, (*roce.PD).Close)
}

// adviseMR checks a request to prefetch. There is nothing to fetch: the device has no page tables.
func (x *Context) adviseMR(_ Caller, a attrs) error {
	const pd, advice, lastAdvice = 0, 1, 2
	if err := x.device.profile.Need(profile.OnDemand, "on-demand paging"); err != nil {
		return devfile.Doing("advise on memory", err)
	}
	if a.number(advice) > lastAdvice {
		return refusal.New(syscall.EOPNOTSUPP, "advise on memory: there is no advice %d", a.number(advice))
	}
	return x.locked(func() error {
		x.page.beyondRxe = true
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
	c.page.inspector.created(c, aWindow, out.Handle)
	return nil
}

func (c *call) deallocMW(in *handleOnly, _ *none) error {
	return remove(&c.mws, "window", in.Handle, func(mw *roce.MW) error { mw.Close(); return nil })
}
