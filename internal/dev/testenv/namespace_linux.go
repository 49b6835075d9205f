package testenv

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	nameVariable    = "SOFTRDMA_TEST_NAMESPACE" // the test for which this process was started
	verdictVariable = "SOFTRDMA_TEST_VERDICT"   // the file in which it says how that test ended
)

// InNamespace moves a test into a private network namespace that holds only lo, which is up.
//
// It runs the test binary again there, for this one test, passes on its output and verdict, and
// returns false: the caller must then return. In that second process it returns true. Whatever comes
// before the call therefore runs twice. A user other than root becomes root of a user namespace.
func InNamespace(t *testing.T) bool {
	t.Helper()
	if name := os.Getenv(nameVariable); name != "" {
		if name == t.Name() {
			enterNamespace(t)
		}
		return true
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	verdict := filepath.Join(t.TempDir(), "verdict")
	cmd := exec.Command(self, childFlags(t)...)
	cmd.Dir = startDir
	cmd.Env = append(os.Environ(), nameVariable+"="+t.Name(), verdictVariable+"="+verdict, uidVariable+"="+outerUID(),
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = 5 * time.Second
	cmd.SysProcAttr = namespaceAttributes()

	// The parent-death signal follows the thread that forked, so that thread has to stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		Missing(t, "a network namespace: be root or allow user namespaces (%v)", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("in its network namespace: %v", err)
	}
	switch text, err := os.ReadFile(verdict); {
	case err != nil:
		t.Fatal("the test did not reach InNamespace when run again: its name must be the same in every run")
	case string(text) == "skipped":
		t.Skip("skipped in its network namespace")
	}
	return false
}

// Namespaces states that the test, or a program that it runs, makes network namespaces.
func Namespaces(t testing.TB) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", ":")
	cmd.SysProcAttr = namespaceAttributes()
	if err := cmd.Run(); err != nil {
		Missing(t, "a network namespace: be root or allow user namespaces (%v)", err)
	}
}

func namespaceAttributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

// childFlags selects t alone, and keeps the user's other flags and choice among t's subtests.
func childFlags(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	var flags []string
	flag.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "test.run":
			if chosen := strings.Split(f.Value.String(), "/"); len(chosen) > len(levels) {
				levels = append(levels, chosen[len(levels):]...)
			}
		case "test.short", "test.skip", "test.failfast", "test.parallel", "test.gocoverdir":
			flags = append(flags, "-"+f.Name+"="+f.Value.String())
		default:
			if !strings.HasPrefix(f.Name, "test.") {
				flags = append(flags, "-"+f.Name+"="+f.Value.String())
			}
		}
	})
	if deadline, ok := t.Deadline(); ok {
		// The child times out first, since its stacks are the ones worth reading.
		flags = append(flags, fmt.Sprint("-test.timeout=", time.Until(deadline)*19/20))
	}
	return append(flags, "-test.v", "-test.run="+strings.Join(levels, "/"))
}

func enterNamespace(t *testing.T) {
	t.Helper()
	path := os.Getenv(verdictVariable)
	t.Cleanup(func() {
		verdict := "ran"
		if t.Skipped() {
			verdict = "skipped"
		}
		if err := os.WriteFile(path, []byte(verdict), 0o600); err != nil {
			t.Error(err)
		}
	})
	if err := raiseLoopback(); err != nil {
		Missing(t, "the right to configure its own network namespace (bringing up lo: %v)", err)
	}
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
