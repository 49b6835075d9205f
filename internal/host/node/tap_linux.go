package node

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const tunPath = "/dev/net/tun"

// tapAllowed reports whether this process may open the file behind TAP devices. Many machines keep
// the file for root, and most containers lack it.
func tapAllowed() bool {
	fd, err := unix.Open(tunPath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// newTAP makes a TAP device in the thread's network.
func newTAP(name string) (cable, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return cable{}, err
	}
	fd, err := unix.Open(tunPath, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return cable{}, &os.PathError{Op: "open", Path: tunPath, Err: err}
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return cable{}, fmt.Errorf("making the TAP device %s: %w", name, err)
	}
	// Deleting an interface takes tens of milliseconds. One that persists goes with its namespace, which
	// Linux clears away in the background.
	_ = unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
	file := os.NewFile(uintptr(fd), name)
	return cable{file, func(on bool) {
		value := 0
		if on {
			value = 1
		}
		withDescriptor(file, func(fd int) { _ = unix.IoctlSetPointerInt(fd, unix.TUNSETCARRIER, value) })
	}}, nil
}
