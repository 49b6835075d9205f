package verbs

import "github.com/softrdma/softrdma/internal/backend"

// A PD is a protection domain. A QP can use only the regions, windows and address handles of its own.
type PD struct {
	device  *Device
	backend backend.PD
}

// AllocPD makes a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	b, err := d.backend.AllocPD()
	if err != nil {
		return nil, err
	}
	return &PD{d, b}, nil
}

// Device returns the domain's device.
func (pd *PD) Device() *Device { return pd.device }

// Close fails with EBUSY while objects of the domain are open.
func (pd *PD) Close() error { return pd.backend.Close() }
