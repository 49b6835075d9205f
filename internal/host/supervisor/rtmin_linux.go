//go:build amd64 || arm64

package supervisor

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rtMin is glibc's SIGRTMIN. The Go runtime leaves that number to musl, and dies of it.
const rtMin = syscall.Signal(34)

// rtMinPipe is the descriptor to which the handler, which is in assembly, writes a byte for each signal.
var rtMinPipe int64 //nolint:unused // the assembly reads it

// rtMinHandler returns the handler's address.
func rtMinHandler() uintptr

// catchRTMin relays SIGRTMIN to a channel, unless the process was started to ignore it. The signal
// after it must be caught already: its flags, mask and restorer are borrowed.
func catchRTMin(signals chan<- os.Signal) {
	var action struct{ handler, flags, restorer, mask uintptr }
	sigaction := func(s syscall.Signal, set, get unsafe.Pointer) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(set), uintptr(get), 8, 0, 0) // the arguments are valid
	}
	const ignore = 1
	var ends [2]int
	if sigaction(rtMin, nil, unsafe.Pointer(&action)); action.handler == ignore || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return
	}
	rtMinPipe = int64(ends[1])
	sigaction(rtMin+1, nil, unsafe.Pointer(&action))
	action.handler = rtMinHandler()
	sigaction(rtMin, unsafe.Pointer(&action), nil)
	go func() {
		for pipe := os.NewFile(uintptr(ends[0]), "SIGRTMIN"); ; signals <- rtMin {
			if _, err := pipe.Read(make([]byte, 1)); err != nil {
				return
			}
		}
	}()
}
