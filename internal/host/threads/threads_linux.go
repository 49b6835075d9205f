package threads

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// ample is more room than a run is likely to use up. Linux's default limit is higher.
	ample = 1 << 14
	// own counts the threads that take no part in Take: the runtime's, and those that wait for
	// signals, links and the terminal, or are in a short system call.
	own = 10
	// margin is the room that Take leaves to the programs, which may be starting threads meanwhile.
	margin = 64
	// forCommand is the least room in which a command can do anything.
	forCommand = 4
)

var pool struct {
	sync.Mutex
	limited bool
	idle    int       // threads that are started and not taken
	fullAt  time.Time // when there was last no room, which is slow to find out
}

// Prepare sets GOMAXPROCS to wanted or to what the limit leaves room for, and starts the threads
// that the process always needs.
func Prepare(wanted int) error {
	free := room()
	if free >= ample {
		runtime.GOMAXPROCS(wanted)
		return nil
	}
	processors := min(wanted, max(free/32, 2))
	needed := max(processors+own-started(), 0)
	if free < needed+forCommand {
		return fmt.Errorf("softrdma needs room for %d more threads, and has room for %d: raise ulimit -u, or the container's limit of processes",
			needed+forCommand, max(free, 0))
	}
	pool.Lock()
	defer pool.Unlock()
	pool.limited, pool.idle = true, min((free-needed)/4, 16)
	start(needed + pool.idle)
	runtime.GOMAXPROCS(processors)
	return nil
}

// Take reports whether the caller may sleep in the kernel. If so, the caller must call [Give] afterwards.
func Take() bool {
	pool.Lock()
	defer pool.Unlock()
	if pool.limited && pool.idle <= 0 {
		const batch = 8
		if time.Since(pool.fullAt) < time.Second {
			return false
		}
		if room() < margin {
			pool.fullAt = time.Now()
			return false
		}
		start(batch)
		pool.idle += batch
	}
	pool.idle--
	return true
}

// Give returns a thread that [Take] granted.
func Give() {
	pool.Lock()
	defer pool.Unlock()
	pool.idle++
}

// start adds n threads to the process, by occupying its idle threads until the runtime makes more.
func start(n int) {
	release := make(chan struct{})
	defer close(release)
	for goal := started() + n; started() < goal; {
		occupied := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(occupied)
			<-release
		}()
		<-occupied
	}
}

func started() int {
	total := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(total)
	return int(total[0].Value.Uint64())
}

// room returns about how many more threads may start.
func room() int {
	free := math.MaxInt32
	groups, _ := os.ReadFile("/proc/self/cgroup") // with none, there is no limit of that kind
	_, group, _ := strings.Cut(string(groups), "0::")
	for dir := filepath.Join("/sys/fs/cgroup", strings.TrimSpace(group)); strings.HasPrefix(dir, "/sys/fs/cgroup"); dir = filepath.Dir(dir) {
		if limit, ok := number(dir+"/pids.max", ""); ok {
			used, _ := number(dir+"/pids.current", "")
			free = min(free, limit-used)
		}
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Cur > math.MaxInt32 || exempt() {
		return free
	}
	// The system's total is quick to read, and is good enough far from the limit.
	used, known := number("/proc/loadavg", "/")
	if !known || int(limit.Cur)-used < 4*margin {
		used = usersThreads()
	}
	return min(free, int(limit.Cur)-used)
}

// exempt reports whether the user is the machine's own root, whom RLIMIT_NPROC does not bind.
func exempt() bool {
	users, _ := os.ReadFile("/proc/self/uid_map")
	return os.Getuid() == 0 && strings.Join(strings.Fields(string(users)), " ") == "0 0 4294967295"
}

func usersThreads() (total int) {
	processes, _ := filepath.Glob("/proc/[0-9]*/task") // the pattern is valid
	for _, path := range processes {
		var status syscall.Stat_t
		if syscall.Stat(path, &status) == nil && int(status.Uid) == os.Getuid() {
			total += int(status.Nlink) - 2
		}
	}
	return total
}

// number reads the number that follows a mark in a file.
func number(path, mark string) (n int, ok bool) {
	text, _ := os.ReadFile(path) // a missing file holds no number
	_, rest, _ := strings.Cut(string(text), mark)
	word, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	n, err := strconv.Atoi(word)
	return n, err == nil
}
