//go:build ibverbs && linux && cgo

package ibverbs

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/backend"
)

// A watcher lets goroutines sleep in Go's poller on a descriptor that a library owns.
type watcher struct {
	file *os.File // a duplicate
	raw  syscall.RawConn
	turn chan struct{} // held by the one waiter who is in the poller
}

// watch also stops the library's reads of the descriptor from blocking.
func watch(fd int) (*watcher, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	w := &watcher{file: os.NewFile(uintptr(duplicate), "RDMA events"), turn: make(chan struct{}, 1)}
	if w.raw, err = w.file.SyscallConn(); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// until calls try, now and whenever the descriptor becomes readable, until it is done or
// fails. Unless it is done, try must have read all that there was.
func (w *watcher) until(ctx context.Context, try func() (done bool, err error)) error {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		if done, err := try(); done || err != nil {
			return err
		}
		return ctx.Err()
	}
	defer context.AfterFunc(ctx, w.interrupt)()
	for {
		_ = w.file.SetReadDeadline(time.Time{}) // if the file is closed, Read says so
		var result error
		err := w.raw.Read(func(uintptr) (done bool) {
			if done, result = try(); !done && result == nil {
				result = ctx.Err()
			}
			return done || result != nil
		})
		switch {
		case err == nil:
			return result
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return backend.ErrClosed
		}
	}
}

// interrupt has the waiter try again.
func (w *watcher) interrupt() { _ = w.file.SetReadDeadline(time.Unix(1, 0)) }

// close ends every wait. It waits for a try that is running, so the caller must hold no lock that one needs.
func (w *watcher) close() { _ = w.file.Close() }
