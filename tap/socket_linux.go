package tap

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/link/poll"
	"github.com/softrdma/softrdma/wire"
)

// redialTime is the time between attempts to reach an other end that has gone.
const redialTime = 100 * time.Millisecond

// A stream is a device on a Unix socket. It has one connection at a time, and a
// further caller waits in the listener's backlog until that connection ends.
type stream struct {
	*poll.Poller
	framing
	host *host
	path string

	epoll    int         // watches conn or, while there is none, listener
	conn     int         // or none
	listener int         // or none
	file     os.FileInfo // that the listener made
	blocked  bool        // epoll also watches for room to write
	redialAt time.Duration

	errAlone, errFull error
}

const none = -1

func openStream(path string, h *host) (_ device, err error) {
	if limit := len(unix.RawSockaddrUnix{}.Path); path == "" || len(path) >= limit {
		return nil, refusal.Invalid("tap: the path of a socket has 1 to %d bytes, and %q has %d: choose a shorter one, or a relative one", limit-1, path, len(path))
	}
	s := &stream{
		framing: newFraming(), host: h, path: path, conn: none, listener: none, redialAt: wire.Never,
		errAlone: refusal.New(unix.ENETDOWN, "tap: nothing is at the other end of the socket %s: start the simulator or the guest", path),
		errFull:  refusal.New(unix.ENOBUFS, "tap: the other end of the socket %s does not read, so frames were dropped", path),
	}
	if s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("tap: %w", os.NewSyscallError("epoll_create1", err))
	}
	if err = s.establish(); err == nil {
		s.Poller, err = poll.New(s.epoll)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("tap: cannot use the socket %s: %w", path, err), s.release())
	}
	return s, nil
}

// establish connects or else listens. A socket that keeps refusing was left by a program that has
// ended. One that refuses only for a moment belongs to a program that is between bind and listen.
func (s *stream) establish() (err error) {
	const tries, pause = 10, 10 * time.Millisecond
	for try := range 2 * tries {
		switch err = s.dial(); {
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
			if err = s.listen(); !errors.Is(err, unix.EADDRINUSE) {
				return err
			}
		default:
			return err
		}
		if info, statErr := os.Lstat(s.path); statErr == nil && info.Mode().Type() != os.ModeSocket {
			return refusal.New(unix.ENOTSOCK, "a file that is no socket has that name: remove it, or choose another path")
		} else if statErr == nil && try == tries {
			_ = os.Remove(s.path) // if that fails, so does the next listen
		}
		time.Sleep(pause)
	}
	return err
}

// open returns a socket on which setUp has succeeded, and has epoll watch it.
func (s *stream) open(setUp func(fd int, addr unix.Sockaddr) error) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return none, err
	}
	if err := setUp(fd, &unix.SockaddrUnix{Name: s.path}); err != nil {
		unix.Close(fd)
		return none, err
	}
	s.watch(unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN)
	return fd, nil
}

func (s *stream) dial() (err error) {
	s.conn, err = s.open(unix.Connect)
	return err
}

func (s *stream) listen() (err error) {
	s.listener, err = s.open(func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		s.file, _ = os.Lstat(s.path) // an abstract socket has none
		return unix.Listen(fd, 1)
	})
	return err
}

func (s *stream) watch(op, fd int, events uint32) {
	_ = unix.EpollCtl(s.epoll, op, fd, &unix.EpollEvent{Events: events}) // the descriptors are open and this type's own
}

// connected reports whether there is a connection, after making one if that is possible now.
func (s *stream) connected() bool {
	switch {
	case s.conn != none:
		return true
	case s.listener != none:
		conn, _, err := unix.Accept4(s.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			return false
		}
		s.conn = conn
		s.watch(unix.EPOLL_CTL_DEL, s.listener, 0)
		s.watch(unix.EPOLL_CTL_ADD, s.conn, unix.EPOLLIN)
	case s.Now() < s.redialAt:
		return false
	case s.dial() != nil:
		s.redialAt = s.Now() + redialTime
		return false
	}
	s.redialAt = wire.Never
	s.host.reports.Forget(netip.Addr{})
	s.host.reconnect()
	return true
}

func (s *stream) hangUp() {
	s.watch(unix.EPOLL_CTL_DEL, s.conn, 0)
	unix.Close(s.conn)
	s.conn, s.blocked = none, false
	s.reset()
	if s.listener != none {
		s.watch(unix.EPOLL_CTL_ADD, s.listener, unix.EPOLLIN)
	} else {
		s.redialAt = s.Now() + redialTime
	}
}

func (s *stream) read(frame []byte) (n, segment int, err error) {
	if !s.connected() {
		return 0, 0, nil
	}
	if !s.ready() {
		if n, err := s.fill(s.readBytes); n <= 0 && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			s.hangUp()
		}
	}
	next, err := s.take()
	if err != nil {
		s.host.explain(func() string { return fmt.Sprintf("closed the connection at %s: %v", s.path, err) })
		s.hangUp()
	}
	return copy(frame, next), 0, nil
}

func (s *stream) readBytes(b []byte) (int, error) { return unix.Read(s.conn, b) }

// write only queues the frame, so that a batch costs one system call.
func (s *stream) write(frame []byte) error {
	switch {
	case s.conn == none:
		s.host.unheard = s.errAlone
	case !s.put(frame):
		return s.errFull
	default:
		s.host.unheard = nil
	}
	return nil
}

// flush sends what the socket has room for. If the other end has gone, read finds that out after its last frames.
func (s *stream) flush() (due time.Duration) {
	if len(s.unsent) > 0 {
		switch n, err := unix.SendmsgN(s.conn, s.unsent, nil, nil, unix.MSG_NOSIGNAL); {
		case err == nil:
			s.sent(n)
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			s.sent(len(s.unsent))
		}
	}
	if blocked := len(s.unsent) > 0; blocked != s.blocked {
		events := uint32(unix.EPOLLIN)
		if s.blocked = blocked; blocked {
			events |= unix.EPOLLOUT
		}
		s.watch(unix.EPOLL_CTL_MOD, s.conn, events)
	}
	if s.ready() {
		return 0
	}
	return s.redialAt
}

func (s *stream) close(last func()) error {
	return s.Close(func() error {
		last()
		s.flush()
		return s.release()
	})
}

func (s *stream) release() (err error) {
	if now, statErr := os.Lstat(s.path); statErr == nil && s.file != nil && os.SameFile(now, s.file) {
		err = os.Remove(s.path)
	}
	for _, fd := range []int{s.conn, s.listener, s.epoll} {
		if fd != none {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}
