package supervisor

import (
	"os"
	"runtime"
	"strconv"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/eintr"
	"github.com/softrdma/softrdma/internal/host/node"
)

// frontVariable tells a process that [Reenter] has started it, and gives the ID of the process that did.
const frontVariable = "SOFTRDMA_FRONT"

// knownPID is the ID by which the user knows this supervisor.
var knownPID = os.Getpid()

// Reenter runs this whole program again in a user namespace, where it may make nodes, and waits for it.
// A process that has threads cannot enter one itself. Reenter reports false, and the caller goes on to
// [RunCluster], if this process already may make nodes or if user namespaces are forbidden.
func Reenter(hasCommand bool) (result Result, done bool) {
	if front, inside := os.LookupEnv(frontVariable); inside {
		os.Unsetenv(frontVariable)
		knownPID, _ = strconv.Atoi(front) // written below
		return result, false
	}
	program, err := os.Executable()
	if err != nil || node.Privileged() {
		return result, false
	}
	signals := caughtSignals(hasCommand)
	terminal := openTerminal()
	defer terminal.close()

	runtime.LockOSThread() // the parent-death signal follows the thread that forks
	defer runtime.UnlockOSThread()
	attr := &syscall.ProcAttr{
		Env: append(os.Environ(), frontVariable+"="+strconv.Itoa(os.Getpid())), Files: []uintptr{0, 1, 2}, Sys: node.UserNamespace(),
	}
	attr.Sys.Pdeathsig = syscall.SIGKILL
	pid, err := syscall.ForkExec(program, os.Args, attr)
	if err != nil {
		return result, false
	}
	ended := make(chan syscall.WaitStatus)
	go func() {
		var status syscall.WaitStatus
		_ = eintr.Retry(func() error { _, err := syscall.Wait4(pid, &status, 0, nil); return err }) // it is our child
		ended <- status
	}()
	for {
		select {
		case caught := <-signals:
			if s := caught.(syscall.Signal); !terminal.sent(s) {
				_ = syscall.Kill(pid, s) // a supervisor that has just ended needs no signal
			}
		case status := <-ended:
			return resultOf(status), true
		}
	}
}
