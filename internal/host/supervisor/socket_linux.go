package supervisor

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	spareWorkers = 2
	maxWorkers   = 2048 // each is a thread; further calls wait
)

// A socket answers connections in the run's folder, whose permissions keep other users out.
//
// Its workers block in accept and then answer on the same thread. Going through Go's poller would
// wake several threads for every call, which takes longer than most commands.
type socket struct {
	fd            int
	answer        func(conn, pid int)
	log           *explainer
	workers, idle atomic.Int32
}

// listen serves a socket for the life of the process.
func (r *run) listen(name string, kind int, answer func(conn, pid int)) error {
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: r.folder.join(name)}); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return os.NewSyscallError("listen", err)
	}
	(&socket{fd: fd, answer: answer, log: r.log}).hire()
	return nil
}

func (s *socket) hire() {
	s.workers.Add(1)
	s.idle.Add(1)
	go s.work()
}

func (s *socket) work() {
	defer s.workers.Add(-1)
	for {
		conn := s.accept()
		if s.idle.Add(-1) == 0 && s.workers.Load() < maxWorkers {
			s.hire()
		}
		peer, err := unix.GetsockoptUcred(conn, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil && (int(peer.Uid) == os.Geteuid() || peer.Uid == 0) {
			s.answer(conn, int(peer.Pid))
		}
		unix.Close(conn)
		if !s.rejoin() {
			return
		}
	}
}

// rejoin counts a worker as idle again, unless enough are.
func (s *socket) rejoin() bool {
	for {
		if idle := s.idle.Load(); idle >= spareWorkers || s.idle.CompareAndSwap(idle, idle+1) {
			return idle < spareWorkers
		}
	}
}

func (s *socket) accept() int {
	for {
		conn, _, err := unix.Accept4(s.fd, unix.SOCK_CLOEXEC)
		if err == nil {
			return conn
		}
		if !errors.Is(err, unix.EINTR) {
			s.log.post(fmt.Sprintf("calls are waiting: accept: %v", err))
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// uninterrupted repeats a system call that a signal has cut short.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
