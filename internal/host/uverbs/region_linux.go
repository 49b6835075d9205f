package uverbs

import (
	"cmp"
	"math"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

// The access flags that package roce does not know.
const (
	accessOnDemand = 1 << 6
	accessKnown    = 1<<10 - 1
	accessOptional = 1<<30 - 1<<20 // a device may ignore these
)

// A region is registered memory. Nothing is pinned, so every region is in truth on demand.
type region struct {
	*roce.MR
	pd   *roce.PD
	spec roce.Region
	pin  pin

	checked *check.Region
}

// Close also ends the region's count against RLIMIT_MEMLOCK.
func (r *region) Close() error {
	err := r.MR.Close()
	if err == nil {
		r.pin.release()
	}
	return err
}

func (c *call) regMR(in *regMR, out *regMRResponse) (err error) {
	r := &region{spec: roce.Region{Memory: c.caller.Memory(), Addr: in.Addr, Length: in.Length, IOVA: in.IOVA, Access: roce.Access(in.Access)}}
	// Linux reports a bad argument before a bad handle, and a bad handle before bad memory.
	invalid := c.checkRegion(&r.spec)
	var unusable error
	if invalid == nil {
		unusable = c.checkMemory(&r.spec)
	}
	r.pd, err = find(&c.pds, "PD", in.PD)
	if err = cmp.Or(invalid, err, unusable); err != nil {
		return devfile.Doing("register memory", err)
	}
	if r.pin, err = c.pin(&r.spec, pin{}); err != nil {
		return devfile.Doing("register memory", err)
	}
	err = c.page.inspector.register(c, r, r.spec, func(spec roce.Region) (err error) {
		r.MR, err = r.pd.Register(spec)
		return err
	})
	if err != nil {
		r.pin.release()
		return err
	}
	*out = regMRResponse{c.mrs.Add(r), r.Key(), r.Key()}
	return nil
}

// What a re-registration changes.
const (
	changeRange = 1 << iota
	changePD
	changeAccess
)

func (c *call) reregMR(in *reregMR, out *reregMRResponse) error {
	const action = "register memory again"
	switch lacking := c.device.profile.Need(profile.Reregistration, "re-registration"); {
	case lacking != nil:
		return devfile.Doing(action, lacking)
	case in.Changes == 0:
		return refusal.Invalid("%s: the flags ask for no change", action)
	case in.Changes&^(changeRange|changePD|changeAccess) != 0:
		return refusal.New(syscall.EOPNOTSUPP, "%s: the flags %#x are unknown", action, in.Changes)
	}
	r, err := find(&c.mrs, "region", in.Handle)
	if err != nil {
		return err
	}
	spec := r.spec
	if in.Changes&changeRange != 0 {
		spec.Memory, spec.Addr, spec.Length, spec.IOVA = c.caller.Memory(), in.Addr, in.Length, in.IOVA
	}
	if in.Changes&changeAccess != 0 {
		spec.Access = roce.Access(in.Access)
	}
	// Linux pins pages again only for a new range, or to make them writable.
	if err = c.checkRegion(&spec); err == nil && (in.Changes&changeRange != 0 || writable(spec.Access) && !writable(r.spec.Access)) {
		err = c.checkMemory(&spec)
	}
	pd := r.pd
	if err == nil && in.Changes&changePD != 0 {
		pd, err = find(&c.pds, "PD", in.PD)
	}
	if err == nil && c.mrs.Get(in.Handle) != r {
		err = missing("region", in.Handle) // another thread has closed it meanwhile
	}
	var next pin
	if err == nil {
		next, err = c.pin(&spec, r.pin)
	}
	if err != nil {
		return devfile.Doing(action, err)
	}
	c.page.inspector.closingRegion(c, r)
	err = c.page.inspector.register(c, r, spec, func(spec roce.Region) error { return r.Reregister(pd, spec) })
	if err != nil {
		next.release()
		return err
	}
	r.pin.release()
	r.pd, r.spec, r.pin, c.page.beyondRxe = pd, spec, next, true
	*out = reregMRResponse{r.Key(), r.Key()}
	return nil
}

func (c *call) deregMR(in *handleOnly, _ *none) error {
	err := remove(&c.mrs, "region", in.Handle, func(r *region) error {
		c.page.inspector.closingRegion(c, r)
		err := r.Close()
		if err == nil {
			c.page.inspector.removeRegion(r)
		}
		return err
	})
	return cmp.Or(err, c.page.inspector.handOver(c))
}

func writable(access roce.Access) bool { return access&(roce.LocalWrite|roce.WindowBind) != 0 }

// pagesOf returns the number of pages that Linux pins for a region.
func pagesOf(r *roce.Region) uint64 {
	page := uint64(os.Getpagesize())
	return r.Length/page + (r.Addr%page+r.Length%page+page-1)/page
}

// checkRegion refuses the arguments that Linux refuses.
func (c *call) checkRegion(r *roce.Region) error {
	page := uint64(os.Getpagesize())
	switch unknown := r.Access &^ (accessKnown | accessOptional); {
	case r.Addr%page != r.IOVA%page:
		return refusal.Invalid("address %#x and iova %#x lie differently within a page", r.Addr, r.IOVA)
	case unknown != 0:
		return refusal.Invalid("access flags %#x are unknown", unknown)
	case r.Access&(roce.RemoteWrite|roce.RemoteAtomic) != 0 && r.Access&roce.LocalWrite == 0:
		return refusal.Invalid("remote write and atomic access need local write access too")
	case r.Access&accessOnDemand != 0 && !c.device.profile.Has(profile.OnDemand):
		return c.device.profile.Need(profile.OnDemand, "on-demand paging")
	case pagesOf(r) == 0:
		return refusal.Invalid("the length is 0")
	case r.Access&accessOnDemand == 0 && (pagesOf(r) > math.MaxUint32 || r.Addr+r.Length+page-1 < r.Addr):
		return refusal.Invalid("%d bytes at %#x are more than Linux can pin", r.Length, r.Addr)
	}
	return nil
}

// pin counts a region against RLIMIT_MEMLOCK, if the device has that habit.
func (c *call) pin(r *roce.Region, replaced pin) (pin, error) {
	if r.Access&accessOnDemand != 0 || !c.device.profile.Has(profile.Memlock) {
		return pin{}, nil
	}
	return newPin(r, c.caller.Rights(), replaced)
}

// checkMemory refuses memory that Linux could not pin. It releases the device's lock meanwhile.
func (c *call) checkMemory(r *roce.Region) error {
	if r.Access&accessOnDemand != 0 {
		return nil
	}
	if r.Length == 0 {
		c.explain("registered a region of 0 bytes, which Linux accepts only because the address is not the start of a page")
	}
	c.pinned = true
	return c.unlocked(func() error { return c.caller.CheckMapped(r.Addr, max(r.Length, 1), writable(r.Access)) })
}
