package devfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Shared is sparse memory that a program maps through a descriptor. The program can neither resize
// it nor write to the descriptor.
type Shared struct {
	ID    ID
	Bytes []byte
	fd    int
}

// NewShared returns size bytes of zeros and the program's end, whose permission bits are mode.
func NewShared(name string, size int, mode uint32) (*Shared, *os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, os.NewSyscallError("memfd_create", err)
	}
	s := &Shared{fd: fd}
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
	if s.Bytes, err = unix.Mmap(s.fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return -1, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(s.Bytes, unix.MADV_DONTDUMP) // only spares a core dump the holes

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

// Wait blocks until no process has the program's end open or mapped.
func (s *Shared) Wait() {
	for errors.Is(unix.Flock(s.fd, unix.LOCK_SH), unix.EINTR) {
		continue
	}
}

// Abandoned reports whether Wait would return at once.
func (s *Shared) Abandoned() bool { return unix.Flock(s.fd, unix.LOCK_SH|unix.LOCK_NB) == nil }

// Discard zeroes whole pages of Bytes and returns them to the system.
func (s *Shared) Discard(pages []byte) {
	if unix.Madvise(pages, unix.MADV_REMOVE) != nil {
		clear(pages)
	}
}

// Close releases the memory.
func (s *Shared) Close() {
	if s.Bytes != nil {
		_ = unix.Munmap(s.Bytes) // fails only for a slice that is not a mapping
		s.Bytes = nil
	}
	unix.Close(s.fd)
}
