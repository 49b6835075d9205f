package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// launch starts QEMU, and returns it with the host's end of the agent's line. It leaves no file
// behind, and QEMU dies with this process however that ends.
func launch(args []string, initramfs []byte, port *os.File, log io.Writer) (*machine, io.ReadWriteCloser, error) {
	program, err := lookPath(qemuProgram)
	if err != nil {
		return nil, nil, err
	}
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, os.NewSyscallError("memfd_create", err)
	}
	archive := os.NewFile(uintptr(fd), "initramfs")
	defer archive.Close()
	if _, err := archive.Write(initramfs); err != nil {
		return nil, nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	line, farEnd := os.NewFile(uintptr(ends[0]), "line"), os.NewFile(uintptr(ends[1]), "line")
	defer farEnd.Close()

	ctx, kill := context.WithCancel(context.Background())
	m := &machine{console: console{log: log}, kill: kill, exited: make(chan struct{})}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &m.console, &m.console
	cmd.ExtraFiles = []*os.File{initramfsFD - 3: archive, portFD - 3: port, lineFD - 3: farEnd}
	// In a group of its own, QEMU outlasts a Ctrl-C for long enough to stop its commands in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	ended, err := startBound(cmd)
	if err != nil {
		kill()
		line.Close()
		return nil, nil, err
	}
	go func() {
		if err := <-ended; err != nil && ctx.Err() == nil {
			fmt.Fprintln(&m.console, "QEMU:", err)
		}
		close(m.exited)
	}()
	return m, line, nil
}

// startBound starts a child that cannot outlive this process. The channel gets the result of Wait.
func startBound(cmd *exec.Cmd) (<-chan error, error) {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		// The signal follows the thread that forked, so that thread has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			ended <- cmd.Wait()
		}
	}()
	return ended, <-started
}

// isolatedVariable marks the process that Isolate started.
const isolatedVariable = "SOFTRDMA_LAB_ISOLATED"

// Isolate moves the running command into a private network namespace, where lo is up.
//
// It runs the program again there, with the same arguments and standard files, and returns that
// process's exit status, with which the caller should exit. In the second process it returns
// inside as true. Whatever comes before the call therefore runs twice. A user other than root
// becomes root of a user namespace. When the context ends, the second process gets SIGTERM.
func Isolate(ctx context.Context) (inside bool, status int, err error) {
	if os.Getenv(isolatedVariable) != "" {
		return true, 0, errors.Join(os.Unsetenv(isolatedVariable), raiseLoopback())
	}
	self, err := os.Executable()
	if err != nil {
		return false, 0, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	ended, err := startBound(cmd)
	if err != nil {
		if ctx.Err() != nil {
			return false, 0, ctx.Err()
		}
		return false, 0, missing("a network namespace: be root with CAP_SYS_ADMIN, or allow user namespaces (%v)", err)
	}
	if err := <-ended; cmd.ProcessState == nil {
		return false, 0, err
	}
	return false, shellStatus(cmd.ProcessState), nil
}

// RunOnHost runs a shell command line beside the guest, and returns an [*ExitError] if it fails.
// When the context ends, its process group gets SIGTERM; what is left of the group once the shell
// has ended, or five seconds later, is killed.
func RunOnHost(ctx context.Context, script string, env []string, stdout, stderr io.Writer) error {
	// The group's leader kills it when a pipe closes, which happens even if this process is killed.
	leader := exec.Command("/bin/sh", "-c", "trap '' TERM; read -r line; kill -s KILL 0")
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := leader.StdinPipe()
	if err != nil {
		return err
	}
	if err := leader.Start(); err != nil {
		return err
	}
	group := leader.Process.Pid
	defer func() {
		lifeline.Close()
		_ = syscall.Kill(-group, syscall.SIGKILL) // in case the leader has gone first
		_ = leader.Wait()
	}()

	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error { return syscall.Kill(-group, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	err = cmd.Run()
	switch {
	case cmd.ProcessState == nil:
		return err
	case cmd.ProcessState.Success():
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return &ExitError{shellStatus(cmd.ProcessState)}
}

func shellStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// lockFile takes an exclusive lock among processes.
func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return nil, missing("a folder for kernels that it can write: set SOFTRDMA_LAB_CACHE (%v)", err)
	}
	for ctx.Err() == nil {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			f.Close()
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	f.Close()
	return nil, ctx.Err()
}
