package supervisor

import (
	"encoding/binary"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/eintr"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

// A caller is a process in the middle of one call, which has a connection to itself.
type caller struct {
	process
	host       *host
	conn       int
	page, site uint32
}

func (h *host) answer(conn, pid int) {
	c := &caller{process: process{pid: pid}, host: h, conn: conn}
	message := make([]byte, binary.Size(shim.Request{}))
	n, fd, err := c.receive(message)
	if err != nil {
		return
	}
	request, _, err := devfile.Decode[shim.Request](message[:n])
	if err == nil {
		c.guard, c.page, c.site = request.Guard, request.Page, request.Site
		err = h.dispatch(c, request, fd)
	}
	if fd >= 0 {
		unix.Close(fd) // until now it has kept the file open, as a system call does
	}
	if !devfile.Routine(err) {
		await(h.reportLine(diag.Diagnostic{Kind: diag.Refused, Process: c.String(), Message: err.Error()}))
	}
	_ = c.order(shim.Order{Kind: shim.Return, Value: int32(refusal.Errno(err))}, nil) // it may have died
}

func (h *host) dispatch(c *caller, request *shim.Request, fd int) error {
	switch request.Op {
	case shim.Refresh:
		return h.sysfs.refresh()
	case shim.Exec:
		if line := h.judgeLaunch(c.process, request.Address); line != "" {
			await(h.reportLine(diag.Diagnostic{Kind: diag.Unreachable, Message: line}))
		}
		return nil
	case shim.Inspect:
		return h.inspect(c, request.Address)
	case shim.Lose:
		return h.lose(c, request.Address)
	case shim.OpenPage, shim.OpenVerbs, shim.OpenCM:
		file, err := h.open(c, request)
		if err != nil {
			return devfile.Doing("open the device", err)
		}
		return c.Install(file, request.Address)
	case shim.Write, shim.Ioctl, shim.Notify:
		file, err := devfile.Identify(fd)
		if err != nil {
			return refusal.New(syscall.EMFILE, "a call came without its descriptor: softrdma may have too many files open")
		}
		switch context := h.context(file); {
		case context != nil && request.Op == shim.Ioctl:
			return context.Ioctl(c, request.Address)
		case context != nil && request.Op == shim.Notify:
			return context.Notify(c, request.Address)
		case context != nil:
			return context.Write(c, request.Address, request.Length)
		}
		if channel := h.cm.Channel(file); channel != nil && request.Op == shim.Write {
			return channel.Write(c, request.Address, request.Length)
		}
		return h.stranger()
	}
	return syscall.ENOSYS
}

func (h *host) open(c *caller, request *shim.Request) (*os.File, error) {
	// A process that cannot be reached should hear so now, once, and not at every command.
	if err := c.CopyIn(request.Address, make([]byte, 1)); err != nil {
		return nil, err
	}
	owner := devfile.Owner{PID: c.pid, Name: c.String()}
	if request.Op == shim.OpenCM {
		return h.cm.Open(owner)
	}
	switch verbs := h.numbered(uint64(request.Device)); {
	case verbs == nil:
		return nil, syscall.ENODEV
	case request.Op == shim.OpenPage:
		return verbs.OpenPage()
	default:
		h.opener.CompareAndSwap(nil, &owner.Name)
		return verbs.Open(owner, c.page)
	}
}

// receive reads one message, and the descriptor that came with it or -1.
func (c *caller) receive(message []byte) (n, fd int, err error) {
	control := make([]byte, unix.CmsgSpace(4))
	var controlLen int
	err = eintr.Retry(func() (err error) {
		n, controlLen, _, _, err = unix.Recvmsg(c.conn, message, control, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err == nil && n == 0 && controlLen == 0 {
		err = io.EOF // the process has ended, perhaps while another of its threads made this call
	}
	if err != nil {
		return 0, -1, err
	}
	fd = -1
	headers, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
	for _, header := range headers {
		fds, _ := unix.ParseUnixRights(&header)
		for _, other := range fds {
			if fd >= 0 {
				unix.Close(fd)
			}
			fd = other
		}
	}
	return n, fd, nil
}

func (c *caller) order(order shim.Order, attached *os.File) error {
	var control []byte
	if attached != nil {
		control = unix.UnixRights(int(attached.Fd()))
	}
	return eintr.Retry(func() error { return unix.Sendmsg(c.conn, devfile.Encode(order), control, nil, unix.MSG_NOSIGNAL) })
}

// Install implements [devfile.Caller].
func (c *caller) Install(f *os.File, addr uint64) error {
	defer f.Close()
	return c.order(shim.Order{Kind: shim.Install, Address: addr}, f)
}

// Lookup implements [devfile.Caller].
func (c *caller) Lookup(theirs int32) (devfile.ID, error) {
	if err := c.order(shim.Order{Kind: shim.Lend, Value: theirs}, nil); err != nil {
		return devfile.ID{}, err
	}
	_, fd, err := c.receive(make([]byte, 1))
	if err != nil || fd < 0 {
		return devfile.ID{}, syscall.EBADF
	}
	defer unix.Close(fd)
	return devfile.Identify(fd)
}

// Memory implements [uverbs.Caller].
func (c *caller) Memory() roce.Memory { return c.process }

// Page implements [uverbs.Caller].
func (c *caller) Page() uint32 { return c.page }

// Watch implements [uverbs.Caller].
func (c *caller) Watch(cq uint64) {
	_ = c.order(shim.Order{Kind: shim.Watch, Address: cq}, nil) // so will the order that ends the call
}
