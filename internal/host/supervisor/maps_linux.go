package supervisor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A mapping is one range of a process's addresses.
type mapping struct {
	start, end         uint64
	readable, writable bool
}

// procIsOurs reports whether /proc numbers processes as this one does.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// CheckMapped refuses a range that Linux could not pin. If /proc cannot tell, it lets the range
// pass, and a bad one fails at its first use.
func (p process) CheckMapped(addr, length uint64, write bool) error {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", p.thread()))
	if err != nil {
		return nil
	}
	defer maps.Close()
	if !procIsOurs() {
		return nil
	}
	lines := bufio.NewScanner(maps)
	for end := addr + length; addr < end; {
		m, err := queryMapping(maps, addr)
		if err != nil {
			m = scanMapping(lines, addr)
		}
		switch {
		case addr < m.start || addr >= m.end:
			return refusal.New(syscall.EFAULT, "address %#x is not mapped", addr)
		case !m.readable && (!write || !m.writable):
			return refusal.New(syscall.EFAULT, "address %#x is not readable", addr)
		case write && !m.writable:
			return refusal.New(syscall.EFAULT, "address %#x is read-only, and the access flags allow writing", addr)
		}
		addr = m.end
	}
	return nil
}

// queryMapping finds the mapping that holds addr in constant time, as Linux 6.11 and later can.
func queryMapping(maps *os.File, addr uint64) (mapping, error) {
	const procmapQuery = 0xc0686611
	query := struct {
		size, flags, addr, start, end, permissions uint64
		_                                          [7]uint64
	}{size: 104, addr: addr}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, maps.Fd(), procmapQuery, uintptr(unsafe.Pointer(&query)))
	if errno != 0 && !errors.Is(errno, unix.ENOENT) {
		return mapping{}, errno
	}
	return mapping{query.start, query.end, query.permissions&1 != 0, query.permissions&2 != 0}, nil
}

// scanMapping reads on to the first mapping that ends after addr.
func scanMapping(lines *bufio.Scanner, addr uint64) mapping {
	for lines.Scan() {
		first, rest, _ := bytes.Cut(lines.Bytes(), []byte("-"))
		second, permissions, _ := bytes.Cut(rest, []byte(" "))
		start, _ := strconv.ParseUint(string(first), 16, 64)
		end, _ := strconv.ParseUint(string(second), 16, 64)
		if end > addr && len(permissions) >= 2 {
			return mapping{start, end, permissions[0] == 'r', permissions[1] == 'w'}
		}
	}
	return mapping{}
}
