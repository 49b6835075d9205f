package devfile

import (
	"encoding/binary"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A Caller is the process that makes one system call. Its methods may wait for that process, so
// none is called with the device locked.
type Caller interface {
	// CopyIn and CopyOut read and write the caller's memory.
	CopyIn(addr uint64, data []byte) error
	CopyOut(addr uint64, data []byte) error
	// Install gives the caller a descriptor for f, stores its number at addr, and closes f.
	Install(f *os.File, addr uint64) error
	// Lookup identifies the file behind one of the caller's descriptors.
	Lookup(fd int32) (ID, error)

	// The rest never wait.

	// Stack returns the call stack under --check, or nil.
	Stack() *diag.Stack
	// AwaitAcks says that the caller's library will now wait, inside its object at addr, until the
	// events that were read are acknowledged. Cure names the call that does so.
	AwaitAcks(addr uint64, object, cure string, read *diag.Stack)
}

// An ID tells one open file from all others.
type ID struct{ dev, ino uint64 }

// Inode returns the number by which /proc names a pipe.
func (id ID) Inode() uint64 { return id.ino }

// Identify returns the ID of the file behind a descriptor of this process.
func Identify(fd int) (ID, error) {
	var status unix.Stat_t
	if err := unix.Fstat(fd, &status); err != nil {
		return ID{}, os.NewSyscallError("fstat", err)
	}
	return ID{uint64(status.Dev), status.Ino}, nil //nolint:unconvert // narrower on some architectures
}

// Decode reads a C structure from the start of data, and returns what follows it. T spells out
// all of its padding.
func Decode[T any](data []byte) (value *T, rest []byte, err error) {
	value = new(T)
	n, err := binary.Decode(data, binary.NativeEndian, value)
	if err != nil {
		return nil, nil, refusal.New(syscall.ENOSPC, "the command has %d bytes and needs %d", len(data), binary.Size(value))
	}
	return value, data[n:], nil
}

// Encode returns the bytes of a C structure.
func Encode[T any](value T) []byte {
	data, err := binary.Append(nil, binary.NativeEndian, value)
	if err != nil {
		panic(err) // T has no fixed size
	}
	return data
}

// Load reads a C structure from the caller's memory.
func Load[T any](from Caller, addr uint64) (*T, error) {
	data := make([]byte, binary.Size(new(T)))
	if err := from.CopyIn(addr, data); err != nil {
		return nil, err
	}
	value, _, err := Decode[T](data)
	return value, err
}

// reopen returns a new open file description, with flags of its own, for the file behind fd.
func reopen(fd, flags int) (int, error) {
	path := "/proc/self/fd/" + strconv.Itoa(fd)
	again, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return again, nil
}
