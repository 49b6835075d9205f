package tap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/songgao/water"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

const (
	clonePath   = "/dev/net/tun"
	defaultName = "softrdma%d" // the kernel fills in the first free number
)

// attach returns a non-blocking descriptor for a TAP, the TAP's name, and whether it is new.
func attach(name string) (fd int, actual string, made bool, err error) {
	// water's descriptor lacks close-on-exec, and a child that held any of
	// these would keep the TAP busy. So no child may start until they are closed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()

	name = cmp.Or(name, defaultName)
	persistent, err := probe(name)
	if err != nil {
		return 0, "", false, err
	}
	iface, err := water.New(water.Config{
		DeviceType:             water.TAP,
		PlatformSpecificParams: water.PlatformSpecificParams{Name: name, Persist: persistent},
	})
	if err != nil {
		return 0, "", false, attachError(name, err)
	}
	defer iface.Close()
	if fd, err = duplicate(iface); err != nil {
		return 0, "", false, fmt.Errorf("tap: cannot attach to %s: %w", name, err)
	}
	// Offloads outlast the program that turned them on, and would bring unfinished frames.
	_ = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 0)
	return fd, iface.Name(), !persistent, nil
}

// probe attaches to a TAP for a moment, to learn whether that is allowed and
// whether the TAP is persistent. water must be told the second, or it clears
// it, and must not be left to find out the first, as it then leaks a descriptor.
func probe(name string) (persistent bool, err error) {
	fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, cloneError(err)
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(name)
	if err != nil {
		return false, attachError(name, err)
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	for _, ioctl := range []uint{unix.TUNSETIFF, unix.TUNGETIFF} {
		if err := unix.IoctlIfreq(fd, ioctl, request); err != nil {
			return false, attachError(name, err)
		}
	}
	return request.Uint16()&unix.IFF_PERSIST != 0, nil
}

// duplicate returns a descriptor that is closed on exec and unknown to Go's poller.
func duplicate(iface *water.Interface) (fd int, err error) {
	file, ok := iface.ReadWriteCloser.(*os.File)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, cmp.Or(controlErr, err)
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
