package examples

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// examples gives what each prints when it plays all parts, and how many clients it gets on a real network.
var examples = []struct {
	name, output string
	clients      int
}{
	{"pingpong", `1000 echoes of 4096 bytes, all intact`, 1},
	{"blast", `all 20000 messages are intact and in order`, 1},
	{"fanout", `\d clients took \d QPs, \d WRITEs and \d SENDs`, 2},
	{"multicast", `\d clients took 1 SEND`, 2},
	{"uc", `(?s)RC: 100 of 100 messages arrived.*UC: \d\d of 100 messages arrived`, 1},
	{"srq", `answered (1000 messages from 20|100 messages from 2) clients with 16 buffers`, 2},
	{"stream", `HTTP/1.1 200 OK, and the digest is right`, 1},
}

func TestExamples(t *testing.T) {
	testenv.Long(t)
	testenv.Programs(t, "go")
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, example := range examples {
		program, want := filepath.Join(dir, example.name), regexp.MustCompile(example.output)
		t.Run(example.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			if out, err := exec.CommandContext(ctx, program).CombinedOutput(); err != nil || !want.Match(out) {
				t.Errorf("with no arguments: %v\n%s", err, out)
			}
			out, err := exec.CommandContext(ctx, program, "-listen", "-connect", "127.0.0.1").CombinedOutput()
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 {
				t.Errorf("with both parts asked for: %v\n%s", err, out)
			}
			if runtime.GOOS != "linux" {
				return // only Linux has a loopback address for each process
			}
			if out := apart(ctx, t, program, example.clients); !want.MatchString(out) {
				t.Errorf("in separate processes:\n%s", out)
			}
		})
	}
}

// apart runs a server and its clients as processes of their own, and returns all that they print.
func apart(ctx context.Context, t *testing.T, program string, clients int) string {
	args := []string{"-listen"}
	if clients > 1 {
		args = append(args, "-clients", strconv.Itoa(clients))
	}
	if filepath.Base(program) == "pingpong" {
		args = append(args, "-port", "0") // its port is TCP's, which the whole host shares
	}
	server := exec.CommandContext(ctx, program, args...)
	pipe, err := server.StdoutPipe()
	server.Stderr = server.Stdout
	if err != nil || server.Start() != nil {
		t.Fatal("cannot start the server")
	}
	lines := bufio.NewReader(pipe)
	first, _ := lines.ReadString('\n')
	addr, err := netip.ParseAddrPort(strings.TrimSpace(strings.TrimPrefix(first, "server: listening on ")))
	if err != nil {
		t.Fatalf("the server says %q", first)
	}

	outputs := make(chan []byte, clients)
	for range clients {
		go func() {
			out, err := exec.CommandContext(ctx, program, "-connect", addr.Addr().String(), "-port", strconv.Itoa(int(addr.Port()))).CombinedOutput()
			if err != nil {
				t.Errorf("client: %v\n%s", err, out)
			}
			outputs <- out
		}()
	}
	var all bytes.Buffer
	for range clients {
		all.Write(<-outputs)
	}
	_, _ = io.Copy(&all, lines) // Wait reports what matters
	if err := server.Wait(); err != nil {
		t.Errorf("server: %v\n%s", err, &all)
	}
	return all.String()
}
