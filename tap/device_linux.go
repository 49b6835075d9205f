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
	fd, name, made, hasOffloads, err := attachBest(config)
	if err != nil {
		return nil, info, err
	}
	defer func() {
		if err != nil {
			disableOffloads(fd)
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
	d := &descriptor{
		Poller: poller, fd: fd,
		errDown: refusal.New(unix.ENETDOWN, "tap: %s is down: run \"ip link set %[1]s up\"", name),
		errGone: refusal.New(unix.ENODEV, "tap: %s has been deleted: make it again and open a new device", name),
	}
	if hasOffloads {
		return &offloaded{descriptor: d}, info, nil
	}
	return d, info, nil
}

// transfer reads or writes one frame. Neither blocks, so the scheduler need not hear of it.
func (d *descriptor) transfer(call uintptr, frame []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, uintptr(d.fd), uintptr(unsafe.Pointer(&frame[0])), uintptr(len(frame)))
	return d.result(int(n), errno)
}

func (d *descriptor) result(n int, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return n, nil
	case unix.EAGAIN, unix.EINTR, unix.ENOMEM, unix.ENOBUFS: // nothing to read, or a frame lost as on any network
		return 0, nil
	case unix.EIO:
		return 0, d.errDown
	case unix.EBADFD:
		return 0, d.errGone
	}
	return 0, fmt.Errorf("tap: %w", errno)
}

func (d *descriptor) read(frame []byte) (n, segment int, err error) {
	n, err = d.transfer(unix.SYS_READ, frame)
	return n, 0, err
}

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
