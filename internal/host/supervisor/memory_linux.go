package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// A process is the memory of one process image. Equal values are the same memory.
//
// Every access starts with a byte at guard, which is mapped in that image alone. Once the process
// has exited or called exec, an access therefore fails before it touches whatever has the ID now.
type process struct {
	pid   int
	guard uint64
}

const (
	maxVectors = 1024 // UIO_MAXIOV
	// A program may spin on the last word of a message, and one copy may store in any order. So
	// this much of each segment is written by a copy of its own.
	lastWord = 8
)

// vectors holds the arguments of one system call.
type vectors struct {
	local  []unix.Iovec
	remote []unix.RemoteIovec
	guard  [1]byte
}

var vectorPool = sync.Pool{New: func() any { return new(vectors) }}

// Read implements [roce.Memory].
func (p process) Read(segments []roce.Segment) int {
	done, _ := p.transfer(segments, false)
	return done
}

// Write implements [roce.Memory].
func (p process) Write(segments []roce.Segment) int {
	done, _ := p.transfer(segments, true)
	return done
}

// transfer returns the number of segments that it moved whole, and what stopped it.
func (p process) transfer(segments []roce.Segment, write bool) (done int, err error) {
	v := vectorPool.Get().(*vectors)
	defer vectorPool.Put(v)
	move := unix.ProcessVMReadv
	if write {
		move = unix.ProcessVMWritev
	}
	for done < len(segments) {
		batch := segments[done:min(len(segments), done+maxVectors/2-1)]
		v.local, v.remote = v.local[:0], v.remote[:0]
		v.add(p.guard, v.guard[:])
		for _, s := range batch {
			head := 0
			if write {
				head = max(len(s.Data)-lastWord, 0)
			}
			v.add(s.Addr, s.Data[:head])
			v.add(s.Addr+uint64(head), s.Data[head:])
		}
		moved, err := move(p.thread(), v.local, v.remote, 0)
		// A thread that has taken over may have ended too, and its ID may be a stranger's by now.
		for tries := 0; err != nil && tries < 3 && p.findThread(err); tries++ {
			moved, err = move(p.thread(), v.local, v.remote, 0)
		}
		if err != nil {
			return done, err
		}
		moved -= len(v.guard)
		for _, s := range batch {
			if moved -= len(s.Data); moved < 0 {
				return done, syscall.EFAULT
			}
			done++
		}
	}
	return done, nil
}

// successors holds, for each process whose first thread has ended, a thread that still has its memory.
var successors sync.Map

// thread returns the ID by which the process's memory and /proc files are reached.
func (p process) thread() int {
	if id, found := successors.Load(p.pid); found {
		return id.(int)
	}
	return p.pid
}

// findThread follows a failed access, and reports whether there is another thread to try.
func (p process) findThread(cause error) bool {
	failed := p.thread()
	if failed == p.pid && !errors.Is(cause, syscall.ESRCH) {
		return false
	}
	others := slices.DeleteFunc(p.threads(), func(id int) bool { return id == p.pid })
	switch {
	case slices.Contains(others, failed) && !errors.Is(cause, syscall.ESRCH):
		return false // the address is at fault
	case slices.Contains(others, failed):
		others = slices.DeleteFunc(others, func(id int) bool { return id == failed })
	}
	if len(others) == 0 {
		successors.Delete(p.pid)
		return failed != p.pid
	}
	successors.Store(p.pid, others[0])
	return true
}

// threads lists the process's threads, or none if /proc cannot tell.
func (p process) threads() (ids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid))
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil && procIsOurs() {
			ids = append(ids, id)
		}
	}
	return ids
}

// add appends a copy. Linux pins the pages of each remote vector apart, so neighbours are joined.
func (v *vectors) add(addr uint64, data []byte) {
	if len(data) == 0 {
		return
	}
	v.local = append(v.local, unix.Iovec{Base: &data[0]})
	v.local[len(v.local)-1].SetLen(len(data))
	if n := len(v.remote); n > 0 && v.remote[n-1].Base+uintptr(v.remote[n-1].Len) == uintptr(addr) {
		v.remote[n-1].Len += len(data)
		return
	}
	v.remote = append(v.remote, unix.RemoteIovec{Base: uintptr(addr), Len: len(data)})
}

// CopyIn implements [devfile.Caller].
func (p process) CopyIn(addr uint64, data []byte) error { return p.copy(addr, data, false) }

// CopyOut implements [devfile.Caller].
func (p process) CopyOut(addr uint64, data []byte) error { return p.copy(addr, data, true) }

func (p process) copy(addr uint64, data []byte, write bool) error {
	switch _, err := p.transfer([]roce.Segment{{Addr: addr, Data: data}}, write); {
	case err == nil || errors.Is(err, syscall.ESRCH):
		return err
	case errors.Is(err, syscall.EFAULT):
		return refusal.New(syscall.EFAULT, "a command points at %d bytes at %#x, which cannot be reached", len(data), addr)
	default:
		return refusal.New(syscall.EACCES, "cannot reach its memory (%v), so it cannot use the device: "+
			"it is not dumpable or has changed its user, or the system forbids process_vm_readv", err)
	}
}

// String names the process for the user.
func (p process) String() string {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.pid))
	if err != nil || !procIsOurs() {
		name = []byte("process")
	}
	return fmt.Sprintf("%s[%d]", printable.Text(strings.TrimSuffix(string(name), "\n")), p.pid)
}
