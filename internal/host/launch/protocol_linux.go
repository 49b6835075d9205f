package launch

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"golang.org/x/sys/unix"
)

// The client sends one byte with its descriptors, then an order, and then any number of signals.
// The shepherd sends one outcome. All but the byte are gobs, which keep text that is not UTF-8.

// maxFiles is the number of descriptors that fit one message.
const maxFiles = 253

type order struct {
	Command
	Dir     string
	Umask   int
	Numbers []int // that the descriptors get in the command
	// Group is the process group that the command joins. If it is 0, the command starts a session.
	Group int
	// Terminal makes the standard input the controlling terminal of that session.
	Terminal bool
}

type relayed struct {
	Signal syscall.Signal
	Group  bool // for the whole of the command's own process group, as a terminal would send it
}

type outcome struct {
	Status syscall.WaitStatus
	Errno  syscall.Errno // not 0 if the command did not start
	InDir  bool          // Errno concerns the working folder
}

// inherited lists the descriptors that a program started by this process would get.
func inherited() []int {
	fds := []int{0, 1, 2}
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, the standard three will do
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

func sendFiles(conn *os.File, fds []int) error {
	if len(fds) > maxFiles {
		return fmt.Errorf("%d descriptors are open, and at most %d can be passed on: close some", len(fds), maxFiles)
	}
	return eintr.Retry(func() error {
		return unix.Sendmsg(int(conn.Fd()), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
	})
}

func receiveFiles(conn *os.File) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	var n int
	err := eintr.Retry(func() (err error) {
		_, n, _, _, err = unix.Recvmsg(int(conn.Fd()), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, syscall.EPROTO
	}
	return unix.ParseUnixRights(&messages[0])
}

// Pair returns the two ends of a new connection.
func Pair() (ours, theirs *os.File, err error) { return pair(0) }

func pair(flags int) (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "connection"), os.NewFile(uintptr(fds[1]), "connection"), nil
}
