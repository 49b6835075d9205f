package supervisor

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/threads"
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
	log           *reporter
	workers, idle atomic.Int32
}

// listen serves a socket until it is closed.
func listen(path string, kind int, log *reporter, answer func(conn, pid int)) (*socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("listen", err)
	}
	s := &socket{fd: fd, answer: answer, log: log}
	s.hire(threads.Take()) // a socket cannot do without its first worker
	return s, nil
}

// close makes accept fail in every worker. The last worker to leave closes the descriptor.
func (s *socket) close() { _ = unix.Shutdown(s.fd, unix.SHUT_RDWR) } // the descriptor is a socket

func (s *socket) hire(tookThread bool) {
	s.workers.Add(1)
	s.idle.Add(1)
	go func() {
		if s.work(); tookThread {
			threads.Give()
		}
	}()
}

func (s *socket) work() {
	defer func() {
		if s.workers.Add(-1) == 0 {
			unix.Close(s.fd)
		}
	}()
	for {
		conn := s.accept()
		if conn < 0 {
			return
		}
		if s.idle.Add(-1) == 0 && s.workers.Load() < maxWorkers && threads.Take() {
			s.hire(true)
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

// accept returns -1 once the socket is closed.
func (s *socket) accept() int {
	for {
		conn, _, err := unix.Accept4(s.fd, unix.SOCK_CLOEXEC)
		if err == nil || errors.Is(err, unix.EINVAL) {
			return conn
		}
		if !errors.Is(err, unix.EINTR) {
			s.log.report(diag.Diagnostic{Kind: diag.Trouble, Message: fmt.Sprintf("calls are waiting: accept: %v", err)})
			time.Sleep(100 * time.Millisecond)
		}
	}
}
