package devfiletest

import (
	"encoding/binary"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/devfile"
)

// A Caller is a [devfile.Caller] within this process. Its addresses are indexes of Bytes, and its
// descriptors indexes of Files.
type Caller struct {
	Bytes [1 << 16]byte
	Files []*os.File
}

// Slice returns a range of the caller's memory, or nil if there is no such range.
func (c *Caller) Slice(addr, length uint64) []byte {
	if size := uint64(len(c.Bytes)); addr > size || length > size-addr {
		return nil
	}
	return c.Bytes[addr:][:length]
}

// CopyIn implements [devfile.Caller].
func (c *Caller) CopyIn(addr uint64, data []byte) error {
	if copy(data, c.Slice(addr, uint64(len(data)))) < len(data) {
		return syscall.EFAULT
	}
	return nil
}

// CopyOut implements [devfile.Caller].
func (c *Caller) CopyOut(addr uint64, data []byte) error {
	if copy(c.Slice(addr, uint64(len(data))), data) < len(data) {
		return syscall.EFAULT
	}
	return nil
}

// Install implements [devfile.Caller]. It keeps a duplicate of f.
func (c *Caller) Install(f *os.File, addr uint64) error {
	defer f.Close()
	fd, err := syscall.Dup(int(f.Fd()))
	if err != nil {
		return err
	}
	c.Files = append(c.Files, os.NewFile(uintptr(fd), f.Name()))
	return c.CopyOut(addr, binary.NativeEndian.AppendUint32(nil, uint32(len(c.Files)-1)))
}

// Lookup implements [devfile.Caller].
func (c *Caller) Lookup(fd int32) (devfile.ID, error) {
	if fd < 0 || int(fd) >= len(c.Files) {
		return devfile.ID{}, syscall.EBADF
	}
	return devfile.Identify(int(c.Files[fd].Fd()))
}

// Stack implements [devfile.Caller].
func (c *Caller) Stack() *diag.Stack { return nil }

// AwaitAcks implements [devfile.Caller].
func (c *Caller) AwaitAcks(uint64, string, string, *diag.Stack) {}

// Exit closes the caller's files.
func (c *Caller) Exit() {
	for _, f := range c.Files {
		f.Close()
	}
}
