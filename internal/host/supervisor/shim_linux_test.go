package supervisor_test

// These tests are of what the shim does inside a program.

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestProviderIsMended(t *testing.T) {
	u, program := newUser(t), compileFile(t, "provider.c")
	for _, name := range []string{"drained_by_two_threads", "timestamps", "lists", "unbind", "reregistration", "domains", "advice"} {
		t.Run(name, func(t *testing.T) { u.with(t).run(program, name) })
	}
	t.Run("refused_posts", func(t *testing.T) {
		out := u.with(t).run(program, "refused_posts")
		contains(t, out, "it is in RESET", "the request has 2 SGEs", "the receive has 2 SGEs", "0x1004 is not a multiple of 8",
			"2000 bytes are inline", "send queue of 7 is full", "an SRQ: its receive queue of 3 is full")
		if n := strings.Count(out, "is full"); n != 2 || strings.Contains(out, "not shown") {
			t.Errorf("two full queues got %d lines:\n%s", n, out)
		}
	})
}

func TestAwkwardProcesses(t *testing.T) {
	u, program := newUser(t), compileFile(t, "process.c")
	for _, name := range []string{"main_ends_first", "no_spare_descriptor"} {
		t.Run(name, func(t *testing.T) { u.with(t).run(program, name) })
	}
}

func TestEveryRouteToSysfs(t *testing.T) {
	for _, compiler := range []string{"cc", "musl-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			testenv.Programs(t, compiler)
			program := filepath.Join(testenv.PublicDir(t), "libc")
			build(t, exec.Command(compiler, "-o", program, "testdata/libc.c"))
			newUser(t).run(program)
		})
	}
}

func TestCountersAreFreshByAnyPath(t *testing.T) {
	out := newUser(t).run("sh", "-c", `cd /sys/class/infiniband/rxe0/ports/1/hw_counters && "$0" advice && cat sent_pkts &&
		"$0" lists && cat sent_pkts`, compileFile(t, "provider.c"))
	if !strings.HasPrefix(out, "0\n") || strings.HasSuffix(out, "\n0\n") {
		t.Errorf("the count of packets did not rise from 0:\n%s", out)
	}
}

func TestUnreachableChildrenAreTold(t *testing.T) {
	testenv.Programs(t, "cc", "env")
	u := newUser(t)
	source := filepath.Join(u.tmp, "lister.go")
	must(t, os.WriteFile(source, []byte(`package main; import ("C"; "os"); func main() { os.ReadDir("/sys/class/infiniband") }`), 0o644))
	build(t, exec.Command("go", "build", "-o", filepath.Join(u.tmp, "lister"), source))
	static := exec.Command("cc", "-static", "-xc", "-", "-o", filepath.Join(u.tmp, "static"))
	static.Stdin = strings.NewReader("int main(void) { return 0; }")
	build(t, static)

	out := u.run("sh", "-c", `./static; PATH=$PWD:$PATH env static; ./lister; env -i cat /dev/null; cat /dev/null; "$SOFTRDMA" --version >/dev/null`)
	contains(t, out, "./static is statically linked", "./lister is a Go program", "cat starts with no softrdma in LD_PRELOAD")
	if n := strings.Count(out, "\n"); n != 3 {
		t.Errorf("three programs got %d lines:\n%s", n, out)
	}
}
