package hang

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Patience is how long a wait lasts before it counts as a hang.
const Patience = 2 * time.Second

// A Process is one that the supervisor can inspect. Equal values are the same process.
type Process interface {
	PID() int
	CopyIn(addr uint64, data []byte) error
}

// A sleep is the system call in which a thread is waiting.
type sleep struct {
	task   string // the thread's folder in /proc
	number int
	args   [4]uint64
}

// sleeps returns the threads that are in a system call, and the number of all threads.
func sleeps(p Process) (all []sleep, threads int) {
	tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.PID())) // the pattern is valid
	for _, task := range tasks {
		text, _ := os.ReadFile(task + "/syscall") // a thread that has ended or is running gives no numbers
		s := sleep{task: task}
		if _, err := fmt.Sscan(string(text), &s.number, &s.args[0], &s.args[1], &s.args[2], &s.args[3]); err == nil {
			all = append(all, s)
		}
	}
	return all, len(tasks)
}

// A Sleep says how much of a process is waiting for something.
type Sleep int

// The extents of a sleep.
const (
	NoThread     Sleep = iota
	OneThread          // or more, while others may act
	WholeProcess       // any other threads wait for one another, with no timeout
)

// SleepOn returns how much of a process is waiting for input from the pipe with an inode number.
func SleepOn(p Process, inode uint64) Sleep {
	pipe := fmt.Sprintf("pipe:[%d]", inode)
	all, others := sleeps(p)
	found := false
	for _, s := range all {
		if slices.ContainsFunc(s.descriptors(p), func(fd int) bool { return s.leadsTo(fd, pipe, 0) }) && !s.inBackground() {
			found = true
			others--
		} else if timeout := s.args[3]; s.number == unix.SYS_FUTEX && timeout == 0 {
			others--
		}
	}
	switch {
	case !found:
		return NoThread
	case others > 0:
		return OneThread
	}
	return WholeProcess
}

// inBackground recognises UCX's thread for asynchronous events. That thread watches the channels of idle
// interfaces for as long as the process lives, and the program never waits for it.
func (s *sleep) inBackground() bool {
	name, _ := os.ReadFile(s.task + "/comm") // a thread that has ended has no name and no maps
	if string(name) != "async\n" {
		return false
	}
	maps, _ := os.ReadFile(s.task + "/maps")
	return strings.Contains(string(maps), "/libucs")
}

// descriptors returns those that a system call waits to read.
func (s *sleep) descriptors(p Process) (fds []int) {
	const most, pollEntry = 1 << 16, 8
	switch s.number {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, sysEpollWait:
		return []int{int(int32(s.args[0]))}
	case unix.SYS_PPOLL, sysPoll:
		list := make([]byte, min(s.args[1], most)*pollEntry)
		if p.CopyIn(s.args[0], list) == nil {
			for entry := range slices.Chunk(list, pollEntry) {
				if binary.NativeEndian.Uint16(entry[4:])&(unix.POLLIN|unix.EPOLLRDNORM) != 0 {
					fds = append(fds, int(int32(binary.NativeEndian.Uint32(entry))))
				}
			}
		}
	case unix.SYS_PSELECT6, sysSelect:
		set := make([]byte, (min(s.args[0], most)+7)/8)
		if p.CopyIn(s.args[1], set) == nil {
			for fd := range 8 * len(set) {
				if set[fd/8]>>(fd%8)&1 != 0 {
					fds = append(fds, fd)
				}
			}
		}
	}
	return fds
}

// leadsTo reports whether a descriptor is a given file, or an epoll instance that watches the file.
func (s *sleep) leadsTo(fd int, file string, depth int) bool {
	const deepest = 4 // Linux's limit for nested instances
	target, _ := os.Readlink(fmt.Sprintf("%s/fd/%d", s.task, fd))
	if target != "anon_inode:[eventpoll]" || depth > deepest {
		return target == file
	}
	info, _ := os.ReadFile(fmt.Sprintf("%s/fdinfo/%d", s.task, fd))
	for line := range strings.Lines(string(info)) {
		var watched int
		var events uint32
		_, err := fmt.Sscanf(line, "tfd: %d events: %x", &watched, &events)
		if err == nil && events&(unix.EPOLLIN|unix.EPOLLRDNORM) != 0 && s.leadsTo(watched, file, depth+1) {
			return true
		}
	}
	return false
}
