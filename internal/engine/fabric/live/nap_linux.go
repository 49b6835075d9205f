package live

import (
	"syscall"
	"time"
)

// nap sleeps in the kernel, and briefly, since nothing can wake it.
func nap(d time.Duration) {
	const longest = 50 * time.Microsecond
	span := syscall.NsecToTimespec(int64(min(d, longest)))
	_ = syscall.Nanosleep(&span, nil) // to return early is allowed
}
