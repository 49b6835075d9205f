package devfile

import (
	"errors"
	"os"
	"slices"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"golang.org/x/sys/unix"
)

// maxPipe is how far a pipe grows, which is the most that Linux allows a user by default.
const maxPipe = 1 << 20

// A Pipe carries events to a descriptor that a program reads or polls. Only Wait blocks. The other
// methods are called one at a time.
type Pipe struct {
	ID   ID
	file *os.File // the writing end, known to Go's poller
	fd   int      // the same, or -1 after Close
}

// NewPipe returns a pipe and the program's end, whose permission bits are mode.
func NewPipe(mode uint32) (*Pipe, *os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	id, err := Identify(ends[1])
	err = errors.Join(err, unix.Fchmod(ends[1], mode), unix.SetNonblock(ends[1], true))
	theirs, ours := os.NewFile(uintptr(ends[0]), "events"), os.NewFile(uintptr(ends[1]), "events")
	if err != nil {
		theirs.Close()
		ours.Close()
		return nil, nil, err
	}
	return &Pipe{ID: id, file: ours, fd: ends[1]}, theirs, nil
}

// Send queues a record. It returns false if the program has left too much unread.
func (p *Pipe) Send(record []byte) bool {
	_, err := unix.Write(p.fd, record)
	if errors.Is(err, unix.EAGAIN) {
		_, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, maxPipe) // the next write tells
		_, err = unix.Write(p.fd, record)
	}
	return !errors.Is(err, unix.EAGAIN)
}

// Unread returns the number of bytes that the program has yet to read.
func (p *Pipe) Unread() int {
	n, _ := unix.IoctlGetUint32(p.fd, unix.TIOCINQ) // 0 after Close
	return int(n)
}

// Withdraw removes the unread records of a given size that match, and returns their number.
func (p *Pipe) Withdraw(size int, match func(record []byte) bool) int {
	kept, withdrawn := sift(p.takeBack(), size, match)
	if len(kept) > 0 {
		p.Send(kept)
	}
	return withdrawn
}

// sift removes the records that match, in place.
func sift(records []byte, size int, match func(record []byte) bool) (kept []byte, removed int) {
	kept = records[:0]
	for record := range slices.Chunk(records, size) {
		if len(record) == size && match(record) {
			removed++
		} else {
			kept = append(kept, record...)
		}
	}
	return kept, removed
}

// takeBack empties the pipe, and returns what it held.
func (p *Pipe) takeBack() []byte {
	unread := p.Unread()
	if unread == 0 {
		return nil
	}
	reader, err := reopen(p.fd, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	defer unix.Close(reader)
	all := make([]byte, unread)
	n, _ := unix.Read(reader, all) // fails if the program was quicker
	return all[:max(n, 0)]
}

// Wait blocks until no process has the program's end open, or until Close.
func (p *Pipe) Wait() {
	if conn, err := p.file.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) bool { return readerless(int(fd)) }) // an error means the same
	}
}

// Abandoned reports whether Wait would return at once.
func (p *Pipe) Abandoned() bool { return p.fd < 0 || readerless(p.fd) }

func readerless(fd int) bool {
	fds := []unix.PollFd{{Fd: int32(fd)}}
	err := eintr.Retry(func() error { _, err := unix.Poll(fds, 0); return err })
	return err == nil && fds[0].Revents&unix.POLLERR != 0
}

// Close ends the pipe: the program reads what is queued, and then the end of the file. Later
// records are dropped.
func (p *Pipe) Close() {
	p.fd = -1
	p.file.Close()
}
