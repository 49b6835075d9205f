package uverbs

import (
	"os"
	"sync"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// Rights are what Linux would let a caller do.
type Rights struct {
	MemlockLimit    uint64 // RLIMIT_MEMLOCK, in bytes
	IPCLock, NetRaw bool   // capabilities, in the first user namespace
}

// pinned counts the pages that Linux would have pinned in each address space. As there, the count
// covers all devices, and a page counts once for each region that has it.
var pinned = struct {
	sync.Mutex
	pages map[roce.Memory]uint64
}{pages: map[roce.Memory]uint64{}}

// A pin is a region's part of that count. The zero value is none.
type pin struct {
	memory roce.Memory
	pages  uint64
}

// newPin counts a region against the caller's limit, in place of an earlier pin that the caller then releases.
func newPin(r *roce.Region, rights Rights, replaced pin) (pin, error) {
	p, page := pin{r.Memory, pagesOf(r)}, uint64(os.Getpagesize())
	pinned.Lock()
	defer pinned.Unlock()
	others := pinned.pages[p.memory]
	if replaced.memory == p.memory {
		others -= replaced.pages
	}
	if !rights.IPCLock && others+p.pages > rights.MemlockLimit/page {
		errno := syscall.ENOMEM
		if rights.MemlockLimit == 0 {
			errno = syscall.EPERM
		}
		return pin{}, refusal.New(errno, "the region needs %d KiB pinned, the process has %d KiB already, and RLIMIT_MEMLOCK allows %d KiB: "+
			"raise 'ulimit -l', or give the profile memlock=no",
			p.pages*page>>10, others*page>>10, rights.MemlockLimit>>10)
	}
	pinned.pages[p.memory] += p.pages
	return p, nil
}

func (p pin) release() {
	if p.pages == 0 {
		return
	}
	pinned.Lock()
	defer pinned.Unlock()
	if pinned.pages[p.memory] -= p.pages; pinned.pages[p.memory] == 0 {
		delete(pinned.pages, p.memory)
	}
}
