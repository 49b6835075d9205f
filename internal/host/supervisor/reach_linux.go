package supervisor

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
)

// What follows a program's name when the shim cannot serve it.
const (
	outOfReach = ", so it will not see the device; programs that it starts may"
	noPreload  = "starts with no softrdma in LD_PRELOAD, so neither it nor its children will see the device: keep that variable in its environment"
	ownCalls   = "is a Go program, whose own system calls will not find /sys/class/infiniband or /dev/infiniband; the C libraries that it calls will"
)

// unreachable says why a program will not see the device, or returns "".
func unreachable(path string) string {
	var status unix.Stat_t
	if unix.Stat(path, &status) != nil || status.Mode&unix.S_IFMT != unix.S_IFREG {
		return ""
	}
	if status.Mode&unix.S_ISUID != 0 && int(status.Uid) != os.Getuid() ||
		status.Mode&unix.S_ISGID != 0 && int(status.Gid) != os.Getgid() {
		return "is set-user-ID or set-group-ID" + outOfReach
	}
	if _, err := unix.Getxattr(path, "security.capability", nil); err == nil && os.Getuid() != 0 {
		return "has file capabilities" + outOfReach
	}
	program, err := elf.Open(path)
	if err != nil {
		return "" // a script
	}
	defer program.Close()
	if program.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH] {
		return "is not built for " + runtime.GOARCH + outOfReach
	}
	loaded := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if name, _ := program.DynString(elf.DT_SONAME); !loaded && name == nil { // a name marks the loader itself
		return "is statically linked" + outOfReach
	}
	if texts := program.Section(".rodata"); texts != nil && program.Section(".go.buildinfo") != nil {
		data, _ := texts.Data() // what cannot be read mentions nothing
		if bytes.Contains(data, []byte("class/infiniband")) || bytes.Contains(data, []byte("/dev/infiniband")) {
			return ownCalls
		}
	}
	return ""
}

// A startup is a program, and whether its environment lets the shim in.
type startup struct {
	dev, ino  uint64
	preloaded bool
}

// launches holds those that have been judged, so that each costs one look and gets one line.
var launches struct {
	sync.Mutex
	seen map[startup]bool
}

const maxLaunches = 1 << 14

func firstTime(l startup) bool {
	launches.Lock()
	defer launches.Unlock()
	if launches.seen == nil || len(launches.seen) >= maxLaunches {
		launches.seen = map[startup]bool{}
	}
	first := !launches.seen[l]
	launches.seen[l] = true
	return first
}

// judgeLaunch returns a line about a program that is about to start, if it will not see the device.
// On a node with namespaces, every program that can load the shim does, and /sys is real.
func (h *host) judgeLaunch(p process, addr uint64) string {
	described, err := devfile.Load[shim.Launch](&caller{process: p}, addr)
	if err != nil {
		return ""
	}
	name := p.text(described.Name)
	path, status := p.findProgram(name, p.text(described.Search))
	if path == "" {
		return ""
	}
	return h.judge(name, path, &status, h.space != nil || strings.Contains(p.text(described.Preload), "/"+libraryName))
}

// judge returns a line about a program the first time that it starts, if it will not see the device.
func (h *host) judge(name, path string, status *unix.Stat_t, preloaded bool) string {
	h.starting(name)
	namespaces := h.space != nil
	if isSoftrdma(status) || !firstTime(startup{uint64(status.Dev), status.Ino, preloaded}) { //nolint:unconvert // narrower on some architectures
		return ""
	}
	why := noPreload
	if preloaded {
		why = unreachable(path)
	}
	if why == "" || namespaces && why == ownCalls {
		return ""
	}
	if namespaces {
		why = strings.Replace(why, "will not see the device", "will see the devices in /sys but cannot open them", 1)
	}
	return name + " " + why
}

// isSoftrdma recognises this very command, which needs no shim.
func isSoftrdma(program *unix.Stat_t) bool {
	var self unix.Stat_t
	return unix.Stat("/proc/self/exe", &self) == nil && self.Dev == program.Dev && self.Ino == program.Ino
}

// findProgram returns a path by which the supervisor reaches the file that the process will run, or "".
func (p process) findProgram(name, search string) (path string, status unix.Stat_t) {
	folders := filepath.SplitList(search)
	if strings.Contains(name, "/") {
		folders = []string{""}
	}
	for _, folder := range folders {
		if path = name; folder != "" {
			path = folder + "/" + name
		}
		if filepath.IsAbs(path) {
			path = fmt.Sprintf("/proc/%d/root%s", p.pid, path)
		} else {
			path = fmt.Sprintf("/proc/%d/cwd/%s", p.pid, path)
		}
		if unix.Stat(path, &status) == nil && status.Mode&unix.S_IFMT == unix.S_IFREG && status.Mode&0o111 != 0 {
			return path, status
		}
	}
	return "", status
}

// text reads a C string, or as much of it as can be reached.
func (p process) text(addr uint64) string {
	const piece, longest = 512, 1 << 16 // an aligned piece lies within one page
	var all []byte
	for addr != 0 && len(all) < longest {
		data := make([]byte, piece-addr%piece)
		if p.CopyIn(addr, data) != nil {
			break
		}
		data, _, ended := bytes.Cut(data, []byte{0})
		if all, addr = append(all, data...), addr+uint64(len(data)); ended {
			break
		}
	}
	return string(all)
}
