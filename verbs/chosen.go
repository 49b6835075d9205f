package verbs

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// A keyChooser is the PD of a device that lets the application choose keys and QP numbers.
type keyChooser interface {
	RegisterWithKey(buf []byte, iova *uint64, key *uint32, access roce.Access) (backend.MR, error)
}

func (pd *PD) chooser(what string) (keyChooser, error) {
	if c, ok := pd.backend.(keyChooser); ok {
		return c, nil
	}
	return nil, refusal.New(syscall.EOPNOTSUPP, "only a device made of software lets a program choose %s", what)
}

// RegisterWithKey is [PD.RegisterAt] with the region's key chosen too, for a peer that has
// the key built in. As on an adapter, a key's upper 24 bits are an index: the call fails with EEXIST if
// another region or window has the same index. A system's device refuses the call with EOPNOTSUPP.
func (pd *PD) RegisterWithKey(buf []byte, iova uint64, key uint32, access Access) (*MR, error) {
	c, err := pd.chooser("a region's key")
	if err == nil {
		err = checkRegion(buf, access)
	}
	if err != nil {
		return nil, err
	}
	b, err := c.RegisterWithKey(buf, &iova, &key, roce.Access(access))
	if err != nil {
		return nil, err
	}
	return &MR{b, buf, b.IOVA(), b.LKey(), b.RKey()}, nil
}
