package roce

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A PD is a protection domain. A QP can use only the regions, windows and address handles of its own.
type PD struct {
	device *Device
	users  int
}

// AllocPD returns an empty protection domain.
func (d *Device) AllocPD() *PD { return &PD{device: d} }

// Close fails with EBUSY while objects of the domain are open.
func (pd *PD) Close() error {
	if pd.users > 0 {
		return refusal.New(syscall.EBUSY, "close PD: %d of its QPs, SRQs, regions, windows and address handles are still open", pd.users)
	}
	return nil
}
