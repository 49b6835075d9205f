package node

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// needed lists the capabilities that making and entering nodes takes.
var needed = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT}

// Privileged reports whether this process has the capabilities to make nodes.
func Privileged() bool {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if unix.Capget(&header, &sets[0]) != nil {
		return false
	}
	for _, capability := range needed {
		if sets[0].Effective&(1<<capability) == 0 {
			return false
		}
	}
	return true
}

// UserNamespace returns the attributes of a child that is [Privileged] in a new user namespace, and
// has the same user and group there.
func UserNamespace() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: needed,
	}
}

// namespaces holds some of a thread's namespaces, by their names in /proc.
type namespaces map[string]*os.File

var cloneFlags = map[string]int{"net": unix.CLONE_NEWNET, "uts": unix.CLONE_NEWUTS, "ipc": unix.CLONE_NEWIPC, "mnt": unix.CLONE_NEWNS}

// unshare moves the thread into new namespaces, and holds them.
func (n namespaces) unshare(kinds ...string) error {
	for _, kind := range kinds {
		if err := unix.Unshare(cloneFlags[kind]); err != nil {
			return os.NewSyscallError("unshare "+kind, err)
		}
		file, err := os.Open("/proc/thread-self/ns/" + kind)
		if err != nil {
			return err
		}
		n[kind] = file
	}
	return nil
}

// enter moves the thread into the namespaces.
func (n namespaces) enter() error {
	for kind, file := range n {
		if err := unix.Setns(int(file.Fd()), cloneFlags[kind]); err != nil {
			return os.NewSyscallError("setns "+kind, err)
		}
	}
	return nil
}

// within calls do on a thread that is in the namespaces, and that ends afterwards.
func (n namespaces) within(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The first thread never ends, and /proc/self shows its namespaces. Holding it makes the runtime use another.
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			result <- n.within(do)
			return
		}
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_FS)) // or the mounts could not change
		if err == nil {
			err = n.enter()
		}
		if err == nil {
			err = do()
		}
		result <- err
	}()
	return <-result
}

func (n namespaces) close() {
	for kind, file := range n {
		file.Close()
		delete(n, kind)
	}
}
