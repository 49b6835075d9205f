// Package testenv lets a test state what it needs from the machine.
//
// A test whose need is not met skips, saying what is missing and how to get it. With
// SOFTRDMA_TEST_ALL=1 it fails instead, so that a machine meant to run everything cannot quietly
// run less.
//
//	func TestPing(t *testing.T) {
//		testenv.Programs(t, "ip", "ping")
//		testenv.TUN(t)
//		if !testenv.InNamespace(t) {
//			return
//		}
//		// The rest runs in a network namespace of its own.
//	}
//
// Tests against the real rxe start from package labtest, which builds on this one.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

// Missing ends a test that cannot run here: it skips, or fails if SOFTRDMA_TEST_ALL=1. The message
// completes the sentence "this test needs ...".
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	need := fmt.Sprintf(format, args...)
	if os.Getenv("SOFTRDMA_TEST_ALL") == "1" {
		t.Fatalf("SOFTRDMA_TEST_ALL=1, but this test needs %s", need)
	}
	t.Skipf("this test needs %s", need)
}

// Retrying says that a test gets a second try, and gives the evidence of the outside cause. The go command hides the
// output of a test that passes, so the line also goes to the file named by SOFTRDMA_TEST_RETRIES, which CI prints.
func Retrying(t testing.TB, format string, args ...any) {
	t.Helper()
	line := fmt.Sprintf("retry of %s: %s", t.Name(), strings.TrimSpace(fmt.Sprintf(format, args...)))
	t.Log(line)
	if path := os.Getenv("SOFTRDMA_TEST_RETRIES"); path != "" {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		fmt.Fprintln(f, line)
	}
}

// Long skips the test under -short, whatever SOFTRDMA_TEST_ALL says.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too long for -short")
	}
}

// Linux states that the test runs only on Linux.
func Linux(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" {
		Missing(t, "Linux")
	}
}

// Root states that the test needs to be root. A test that only configures a network does not:
// see [InNamespace].
func Root(t testing.TB) {
	t.Helper()
	Linux(t)
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// TUN states that the test opens /dev/net/tun.
func TUN(t testing.TB) {
	t.Helper()
	Linux(t)
	f, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		Missing(t, "access to /dev/net/tun (%v)", err)
	}
	f.Close()
}

// Programs states that the test runs these programs from PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	var missing []string
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			continue
		}
		if pkg := debianPackage(name); pkg != "" {
			name += " (Debian package " + pkg + ")"
		}
		missing = append(missing, name)
	}
	if len(missing) > 0 {
		Missing(t, "%s on PATH", strings.Join(missing, ", "))
	}
}

// File states that the test needs a file, such as a header, from the given Debian package.
func File(t testing.TB, path, pkg string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		Missing(t, "%s (Debian package %s)", path, pkg)
	}
}

// debianPackage returns the package that holds a program, or "" if it is not known.
func debianPackage(program string) string {
	switch program {
	case "ip", "bridge", "ss", "tc", "rdma":
		return "iproute2"
	case "nft":
		return "nftables"
	case "ping":
		return "iputils-ping"
	case "rping", "rdma_client", "rdma_server", "rdma_xclient", "rdma_xserver", "udaddy", "mckey",
		"ucmatose", "cmtime", "rstream", "riostream", "rcopy", "udpong":
		return "rdmacm-utils"
	case "editcap", "mergecap", "capinfos", "dumpcap":
		return "wireshark-common"
	case "qemu-system-x86_64":
		return "qemu-system-x86"
	case "qemu-aarch64":
		return "qemu-user"
	case "unshare", "nsenter", "setpriv", "flock", "prlimit":
		return "util-linux"
	case "mpirun", "mpiexec":
		return "openmpi-bin"
	case "mpicc":
		return "libopenmpi-dev"
	case "ucx_perftest", "ucx_info":
		return "ucx-utils"
	case "fi_pingpong", "fi_info":
		return "libfabric-bin"
	case "musl-gcc":
		return "musl-tools"
	case "cc":
		return "gcc"
	case "tshark", "tcpdump", "gcc", "clang", "clang-format", "gdb", "strace", "qperf", "python3", "chromium", "ethtool":
		return program
	}
	switch {
	case strings.HasPrefix(program, "ibv_"):
		return "ibverbs-utils"
	case strings.HasPrefix(program, "ib_"):
		return "perftest"
	}
	return ""
}

// PublicDir is like t.TempDir, but every user may read and write the folder, and its path is short
// enough for a Unix socket.
func PublicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(publicTemp(), "softrdma-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	return dir
}
