package tap

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/link/poll"
	"github.com/softrdma/softrdma/wire"
)

// A descriptor is a device that is read and written without Go's poller.
type descriptor struct {
	*poll.Poller
	fd               int
	errDown, errGone error
}

func openDevice(config Config) (_ device, info wire.LinkInfo, err error) {
	fd, name, made, err := attach(config.Name)
	if err != nil {
		return nil, info, err
	}
	defer func() {
		if err != nil {
			unix.Close(fd)
		}
	}()
	config.Name = name
	if info, err = configure(config, made); err != nil {
		return nil, info, err
	}
	poller, err := poll.New(fd)
	if err != nil {
		return nil, info, fmt.Errorf("tap: %w", err)
	}
	return &descriptor{
		Poller: poller, fd: fd,
		errDown: refusal.New(unix.ENETDOWN, "tap: %s is down: run \"ip link set %[1]s up\"", name),
		errGone: refusal.New(unix.ENODEV, "tap: %s has been deleted: make it again and open a new device", name),
	}, info, nil
}

// transfer reads or writes one frame. Neither blocks, so the scheduler need not hear of it.
func (d *descriptor) transfer(call uintptr, frame []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, uintptr(d.fd), uintptr(unsafe.Pointer(&frame[0])), uintptr(len(frame)))
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR, unix.ENOMEM, unix.ENOBUFS: // nothing to read, or a frame lost as on any network
		return 0, nil
	case unix.EIO:
		return 0, d.errDown
	case unix.EBADFD:
		return 0, d.errGone
	}
	return 0, fmt.Errorf("tap: %w", errno)
}

func (d *descriptor) read(frame []byte) (int, error) { return d.transfer(unix.SYS_READ, frame) }

func (d *descriptor) write(frame []byte) error {
	_, err := d.transfer(unix.SYS_WRITE, frame)
	return err
}

func (d *descriptor) flush() time.Duration { return wire.Never }

func (d *descriptor) close(last func()) error {
	return d.Close(func() error {
		last()
		return unix.Close(d.fd)
	})
}
