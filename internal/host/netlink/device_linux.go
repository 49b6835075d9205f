package netlink

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/ucma"
)

func describeDevice(_ Host, d Device) attrs {
	const channelAdapter = 1
	about := d.Verbs.Describe()
	return d.named().u32(attrPortIndex, onlyPort).u64(attrCapFlags, about.Capabilities).
		u64(attrNodeGUID, about.GUID).u64(attrSysImageGUID, about.GUID).
		u8(attrNodeType, channelAdapter).u8(attrDIM, 0).text(attrProtocol, "roce")
}

func (h Host) describePort(r *request) ([]attrs, error) {
	const down, active, disabled, linkUp = 1, 4, 3, 5
	d, err := h.device(r)
	if err != nil {
		return nil, err
	}
	about := d.Verbs.Describe()
	state, physical := uint8(active), uint8(linkUp)
	if !about.Up {
		state, physical = down, disabled
	}
	body := d.named().u32(attrPortIndex, onlyPort).u8(attrPortState, state).u8(attrPortPhysState, physical)
	if about.IfIndex != 0 {
		body = body.u32(attrNdevIndex, about.IfIndex).text(attrNdevName, about.Interface)
	}
	return []attrs{body}, nil
}

// describeSystem says that fork needs no care. The device pins no page, so it always sees the
// parent's memory as the parent does.
func (Host) describeSystem(*request) ([]attrs, error) {
	const shared = 1
	return []attrs{attrs{}.u8(attrNetnsMode, shared).u8(attrPrivilegedQKey, 0).u8(attrCopyOnFork, 1)}, nil
}

// describeFile tells a library which file of /dev/infiniband to open.
func (h Host) describeFile(r *request) ([]attrs, error) {
	const rxeDriver, rxeABI = 14, 2
	file := func(name string, major, minor uint32, abi uint64) attrs {
		return attrs{}.u64(attrChardev, unix.Mkdev(major, minor)).u64(attrChardevABI, abi).text(attrChardevName, name)
	}
	kind := r.text(attrChardevType)
	if kind == "rdma_cm" && !r.has(attrDevIndex) {
		return []attrs{file(kind, shim.CMMajor, shim.CMMinor, ucma.ABIVersion)}, nil
	}
	d, err := h.device(r)
	switch {
	case kind == "" || err != nil && r.has(attrDevIndex):
		return nil, syscall.EINVAL
	case kind != "uverbs" || err != nil:
		return nil, syscall.ENOENT
	}
	about := d.Verbs.Describe()
	return []attrs{file(about.File, shim.VerbsMajor, shim.VerbsMinor+uint32(about.Number), rxeABI).u32(attrDriverID, rxeDriver)}, nil
}
