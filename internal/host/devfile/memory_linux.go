package devfile

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/threads"
)

// Shared is sparse memory that a program maps through a descriptor. The program can neither resize
// it nor write to the descriptor.
type Shared struct {
	ID     ID
	Size   uint64
	fd     int
	mapped [][]byte
}

// NewShared returns size bytes of zeros and the program's end, whose permission bits are mode.
func NewShared(name string, size int, mode uint32) (*Shared, *os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, os.NewSyscallError("memfd_create", err)
	}
	s := &Shared{Size: uint64(size), fd: fd}
	theirs, err := s.prepare(size, mode)
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	return s, os.NewFile(uintptr(theirs), name), nil
}

func (s *Shared) prepare(size int, mode uint32) (theirs int, err error) {
	if err := unix.Ftruncate(s.fd, int64(size)); err != nil {
		return -1, os.NewSyscallError("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(s.fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		return -1, os.NewSyscallError("fcntl", err)
	}
	if err := unix.Fchmod(s.fd, mode); err != nil {
		return -1, os.NewSyscallError("fchmod", err)
	}
	if s.ID, err = Identify(s.fd); err != nil {
		return -1, err
	}
	// Appending to a file that cannot grow fails, which is how the shim notices a write.
	if theirs, err = reopen(s.fd, unix.O_RDWR|unix.O_APPEND); err != nil {
		return -1, err
	}
	// The lock lasts as long as any descriptor or mapping that comes from this one.
	if err := unix.Flock(theirs, unix.LOCK_EX); err != nil {
		unix.Close(theirs)
		return -1, os.NewSyscallError("flock", err)
	}
	return theirs, nil
}

// Map returns a part of the memory, which stays valid until Close.
func (s *Shared) Map(offset, size uint64) ([]byte, error) {
	// The Go runtime dies if it finds no addresses for its heap, so under "ulimit -v" some are left for it.
	const headroom = 256 << 20
	spare, err := unix.Mmap(-1, 0, headroom, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	var part []byte
	if err == nil {
		part, err = unix.Mmap(s.fd, int64(offset), int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		_ = unix.Munmap(spare) // fails only for a slice that is not a mapping
	}
	if err != nil {
		return nil, refusal.New(syscall.ENOMEM, "softrdma cannot map %d KiB more (%v): raise ulimit -v or vm.max_map_count", size>>10, err)
	}
	_ = unix.Madvise(part, unix.MADV_DONTDUMP) // only spares a core dump the holes
	s.mapped = append(s.mapped, part)
	return part, nil
}

// Wait blocks until no process has the program's end open or mapped.
func (s *Shared) Wait() {
	if !threads.Take() {
		for !s.Abandoned() {
			time.Sleep(20 * time.Millisecond)
		}
		return
	}
	defer threads.Give()
	_ = eintr.Retry(func() error { return unix.Flock(s.fd, unix.LOCK_SH) }) // the descriptor is open
}

// Abandoned reports whether Wait would return at once.
func (s *Shared) Abandoned() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_FLOCK, uintptr(s.fd), unix.LOCK_SH|unix.LOCK_NB, 0)
	return errno == 0
}

// Discard zeroes whole mapped pages and returns them to the system.
func (s *Shared) Discard(pages []byte) {
	if unix.Madvise(pages, unix.MADV_REMOVE) != nil {
		clear(pages)
	}
}

// Close releases the memory.
func (s *Shared) Close() {
	for _, part := range s.mapped {
		_ = unix.Munmap(part) // fails only for a slice that is not a mapping
	}
	s.mapped = nil
	unix.Close(s.fd)
}
