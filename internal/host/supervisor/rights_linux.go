package supervisor

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// Rights implements [uverbs.Caller]. What cannot be learnt is allowed.
func (p process) Rights() uverbs.Rights {
	limit := unix.Rlimit{Cur: math.MaxUint64}
	_ = unix.Prlimit(p.pid, unix.RLIMIT_MEMLOCK, nil, &limit)
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(p.thread())}
	sets := [2]unix.CapUserData{{Effective: math.MaxUint32}}
	_ = unix.Capget(&header, &sets[0])
	if p.hasOwnUserNamespace() {
		sets[0].Effective = 0
	}
	return uverbs.Rights{
		MemlockLimit: limit.Cur,
		IPCLock:      sets[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0,
		NetRaw:       sets[0].Effective&(1<<unix.CAP_NET_RAW) != 0,
	}
}

// hasOwnUserNamespace reports whether the process is outside the first one, where RDMA ignores its capabilities.
func (p process) hasOwnUserNamespace() bool {
	const firstInode = 0xeffffffd // PROC_USER_INIT_INO
	var status unix.Stat_t
	return procIsOurs() && unix.Stat(fmt.Sprintf("/proc/%d/ns/user", p.thread()), &status) == nil && status.Ino != firstInode
}
