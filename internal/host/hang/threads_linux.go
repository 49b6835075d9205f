package hang

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	args   [2]uint64
}

func sleeps(p Process) (all []sleep) {
	tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.PID())) // the pattern is valid
	for _, task := range tasks {
		text, _ := os.ReadFile(task + "/syscall") // a thread that has ended or is running gives no numbers
		s := sleep{task: task}
		if _, err := fmt.Sscan(string(text), &s.number, &s.args[0], &s.args[1]); err == nil {
			all = append(all, s)
		}
	}
	return all
}

// SleepsOn reports whether a thread is waiting for input from the pipe with an inode number.
func SleepsOn(p Process, inode uint64) bool {
	pipe := fmt.Sprintf("pipe:[%d]", inode)
	for _, s := range sleeps(p) {
		if slices.ContainsFunc(s.descriptors(p), func(fd int) bool { return s.leadsTo(fd, pipe, 0) }) {
			return true
		}
	}
	return false
}

// descriptors returns those that a system call waits for.
func (s *sleep) descriptors(p Process) (fds []int) {
	const most, pollEntry = 1 << 16, 8
	switch s.number {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, sysEpollWait:
		return []int{int(int32(s.args[0]))}
	case unix.SYS_PPOLL, sysPoll:
		list := make([]byte, min(s.args[1], most)*pollEntry)
		if p.CopyIn(s.args[0], list) == nil {
			for entry := range slices.Chunk(list, pollEntry) {
				fds = append(fds, int(int32(binary.NativeEndian.Uint32(entry))))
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
		if _, err := fmt.Sscanf(line, "tfd: %d", &watched); err == nil && s.leadsTo(watched, file, depth+1) {
			return true
		}
	}
	return false
}

// AwaitProcessor waits, for a second at most, while a thread is ready to run and gets no processor.
func AwaitProcessor(thread int) {
	first := processorTime(thread)
	for end := time.Now().Add(time.Second); first >= 0 && time.Now().Before(end); time.Sleep(500 * time.Microsecond) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
		ready := bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" R"))
		if !ready || processorTime(thread)-first > 100*time.Microsecond {
			return
		}
	}
}

// processorTime returns how long a thread has run, or -1 if /proc does not tell.
func processorTime(thread int) time.Duration {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", thread))
	word, _, _ := strings.Cut(string(text), " ")
	ran, err := strconv.ParseInt(word, 10, 64)
	if err != nil || ran == 0 {
		return -1
	}
	return time.Duration(ran)
}
