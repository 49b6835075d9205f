package launch

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// KillDescendants kills every process below this one, which must be a subreaper, and waits for them.
// It leaves those that it may not signal.
func KillDescendants() {
	for pause := 100 * time.Microsecond; reapAll(); pause = min(2*pause, 50*time.Millisecond) {
		signalled := false
		for _, pid := range descendants() {
			signalled = syscall.Kill(pid, syscall.SIGKILL) == nil || signalled
		}
		if !signalled {
			return
		}
		time.Sleep(pause)
	}
}

// reapAll collects the children that have ended, and reports whether any are left.
func reapAll() (more bool) {
	for {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			return err == nil
		}
	}
}

// descendants lists the processes below this one, each before its children.
func descendants() []int {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil // this /proc numbers the processes of another namespace
	}
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			parent := parentOf(pid)
			children[parent] = append(children[parent], pid)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// parentOf returns 0 if the process has no parent or has gone.
func parentOf(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]) // the state, and then the parent
	if len(fields) < 2 {
		return 0
	}
	parent, _ := strconv.Atoi(string(fields[1]))
	return parent
}

// Enclosing returns the label of the nearest shepherd above this process, or "".
func Enclosing() string {
	for pid := os.Getppid(); pid > 1; pid = parentOf(pid) {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if label, ok := strings.CutPrefix(string(line), shepherdName+"\x00"); ok {
			return strings.TrimSuffix(label, "\x00")
		}
	}
	return ""
}
