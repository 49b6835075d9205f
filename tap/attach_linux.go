package tap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

const (
	clonePath   = "/dev/net/tun"
	defaultName = "softrdma%d" // the kernel fills in the first free number
)

// attach returns a non-blocking descriptor for a TAP, the TAP's name, and whether it is new.
func attach(name string, flags uint16) (fd int, actual string, made bool, err error) {
	name = cmp.Or(name, defaultName)
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, "", false, attachError(name, err)
	}
	if fd, err = unix.Open(clonePath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		return 0, "", false, cloneError(err)
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | flags)
	for _, ioctl := range []uint{unix.TUNSETIFF, unix.TUNGETIFF} {
		if err := unix.IoctlIfreq(fd, ioctl, request); err != nil {
			unix.Close(fd)
			return 0, "", false, attachError(name, err)
		}
	}
	return fd, request.Name(), request.Uint16()&unix.IFF_PERSIST == 0, nil
}

// attachBest attaches with offloads if the configuration, the interface and the kernel all allow them.
func attachBest(config Config) (fd int, actual string, made, hasOffloads bool, err error) {
	// A child between fork and exec would hold the first descriptor, and keep the TAP busy for the second.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	link, absent := netlink.LinkByName(config.Name)
	if limited := absent == nil && link.Attrs().GSOMaxSegs == 1; !config.NoOffload && !limited && config.VLAN == 0 {
		if fd, actual, made, err = attach(config.Name, unix.IFF_VNET_HDR); err == nil {
			if enableOffloads(fd) {
				return fd, actual, made, true, nil
			}
			unix.Close(fd)
		}
	}
	if fd, actual, made, err = attach(config.Name, 0); err == nil {
		disableOffloads(fd)
	}
	return fd, actual, made, false, err
}

func cloneError(err error) error {
	const instead = "or use a UDP link, which needs no set-up"
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return refusal.New(err, "tap: %s is missing or has no driver: run \"sudo modprobe tun\", start the container with \"--device %[1]s\", %s", clonePath, instead)
	case errors.Is(err, os.ErrPermission):
		return refusal.New(err, "tap: this user may not open %s: run \"sudo chmod 666 %[1]s\", start the container with \"--device %[1]s\", %s", clonePath, instead)
	}
	return fmt.Errorf("tap: cannot open %s: %w", clonePath, err)
}

func attachError(name string, err error) error {
	if name == defaultName {
		name = fmt.Sprintf(defaultName, 0)
	}
	_, absent := net.InterfaceByName(name)
	add := fmt.Sprintf("\"sudo ip tuntap add %s mode tap user %d && sudo ip link set %[1]s up\"", name, os.Geteuid())
	switch {
	case errors.Is(err, unix.EBUSY):
		return refusal.New(err, "tap: another program has %s open (\"sudo ip -d tuntap\" shows which): stop it, or give each device a TAP of its own and bridge them", name)
	case errors.Is(err, unix.EINVAL) && absent == nil:
		return refusal.New(err, "tap: the interface %s is not a TAP with a single queue: choose another name", name)
	case errors.Is(err, unix.EPERM) && absent == nil:
		return refusal.New(err, "tap: %s belongs to another user or group, and this one lacks CAP_NET_ADMIN: delete it and run %s", name, add)
	case errors.Is(err, unix.EPERM):
		return refusal.New(err, "tap: making %s takes CAP_NET_ADMIN: first run %s, or start the container with \"--cap-add NET_ADMIN\"", name, add)
	}
	return fmt.Errorf("tap: cannot attach to %s: %w", name, err)
}
