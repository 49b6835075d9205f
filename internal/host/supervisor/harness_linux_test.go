package supervisor_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/host/status"
)

// patience bounds every wait. Nothing takes nearly as long unless it hangs.
const patience = time.Minute

const lossAndDisorder = "--fault drop=2% --fault dup=1% --fault reorder=1% --fault corrupt=1%"

// A user runs softrdma with no privilege, no home folder and a TMPDIR of its own.
type user struct {
	t           *testing.T
	binary, tmp string
	limit       time.Duration // of each command
	privileged  bool          // keeps the test's own rights
}

// shortTests are the tests that start the program under -short. With the race detector in the
// program, the others would take minutes.
var shortTests = regexp.MustCompile(`^Test(Checks|CheckReports|StockPrograms|APartitionCutsTCP|AProcessOutlivesOneOfItsDevices)(/|$)`)

func newUser(t *testing.T) *user {
	t.Helper()
	if !shortTests.MatchString(t.Name()) {
		testenv.Long(t)
	}
	testenv.Programs(t, "sh", "cat")
	return &user{t: t, binary: testenv.Binary(t), tmp: testenv.PublicDir(t), limit: patience}
}

// with returns the same user for a subtest.
func (u *user) with(t *testing.T) *user {
	same := *u
	same.t = t
	return &same
}

// softrdma prepares a command, whose whole process group ends with the test.
func (u *user) softrdma(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), u.limit)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, u.binary, args...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+u.tmp, "SOFTRDMA="+u.binary)
	cmd.Dir, cmd.SysProcAttr, cmd.WaitDelay = u.tmp, &syscall.SysProcAttr{Setsid: true}, 5*time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if u.privileged {
		return cmd
	}
	return testenv.Unprivileged(u.t, cmd)
}

// run runs a command that must succeed, and returns all that it printed.
func (u *user) run(args ...string) string {
	u.t.Helper()
	out, err := u.softrdma(append([]string{"run"}, args...)...).CombinedOutput()
	if err != nil {
		u.t.Fatalf("softrdma run %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// A job is a run in the background.
type job struct {
	*exec.Cmd
	t      *testing.T
	input  io.WriteCloser
	lines  *bufio.Reader
	errors bytes.Buffer
	wait   func() error
}

func (u *user) start(args ...string) *job {
	u.t.Helper()
	return startJob(u.t, u.softrdma(append([]string{"run"}, args...)...))
}

func startJob(t *testing.T, cmd *exec.Cmd) *job {
	t.Helper()
	j := &job{Cmd: cmd, t: t, wait: sync.OnceValue(cmd.Wait)}
	out, err := cmd.StdoutPipe()
	if err == nil && cmd.Stdin == nil {
		j.input, err = cmd.StdinPipe()
	}
	if err == nil {
		j.lines, cmd.Stderr = bufio.NewReader(out), &j.errors
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = j.wait() }) // the test's context has killed it, if need be
	return j
}

// expect reads the job's next line.
func (j *job) expect(want string) {
	j.t.Helper()
	if line, err := j.lines.ReadString('\n'); strings.TrimSpace(line) != want {
		_ = j.Cancel() // so that its standard error can be read
		j.t.Fatalf("read %q (%v), want %q; it ended with %v\n%s", line, err, want, j.wait(), &j.errors)
	}
}

// finish waits for the job to succeed, and returns the rest of its output.
func (j *job) finish() string {
	j.t.Helper()
	rest, _ := io.ReadAll(j.lines) // Wait tells of trouble
	if err := j.wait(); err != nil {
		j.t.Fatalf("%v: %v\n%s%s", j.Args[1:], err, rest, &j.errors)
	}
	return string(rest) + j.errors.String()
}

// device returns what "softrdma stat" says of a job.
func (u *user) device(j *job) (found status.Device) {
	u.t.Helper()
	for _, d := range u.stat().Devices {
		if d.PID == j.Process.Pid {
			found = d
		}
	}
	return found
}

func (u *user) stat(flags ...string) (report status.Report) {
	u.t.Helper()
	out, err := u.softrdma(append([]string{"stat", "--json"}, flags...)...).Output()
	if err != nil || json.Unmarshal(out, &report) != nil || report.Format != 1 {
		u.t.Fatalf("softrdma stat --json: %v\n%s", err, out)
	}
	return report
}

// awaitListener waits until a job's rdma_cm listens on the loopback network.
func (u *user) awaitListener() {
	u.t.Helper()
	eventually(u.t, "a listener", func() bool {
		found, _ := filepath.Glob(filepath.Join(u.tmp, "softrdma-run-*", "listen-*"))
		return len(found) > 0
	})
}

// compile builds testdata/checks.c.
func compile(t *testing.T, flags ...string) string {
	t.Helper()
	return compileFile(t, "checks.c", flags...)
}

// compileFile builds a C program of testdata that uses rdma-core.
func compileFile(t *testing.T, name string, flags ...string) string {
	t.Helper()
	needRDMACore(t)
	testenv.Programs(t, "cc")
	testenv.File(t, "/usr/include/rdma/rdma_cma.h", "librdmacm-dev")
	program := filepath.Join(testenv.PublicDir(t), strings.TrimSuffix(name, ".c"))
	args := append([]string{"-Wall", "-Werror", "-o", program, "testdata/" + name, "-libverbs", "-lrdmacm"}, flags...)
	build(t, exec.Command("cc", args...))
	return program
}

func build(t *testing.T, compiler *exec.Cmd) {
	t.Helper()
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", compiler, err, out)
	}
}

func needRDMACore(t *testing.T, programs ...string) {
	t.Helper()
	testenv.File(t, "/etc/libibverbs.d/rxe.driver", "ibverbs-providers")
	testenv.Programs(t, programs...)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

// listening defines a shell function that waits for a server. It knows that the server is ready
// by a TCP listener or, with rdma_cm, by the note in the run's folder.
const listening = `listening() {
	until grep -q ' 0A ' /proc/net/tcp /proc/net/tcp6 || ls "${LD_PRELOAD%/*}" | grep -q listen; do sleep 0.01; done 2>/dev/null
}
`

// pairScript runs "$1" as a server and then "$2" as its client.
const pairScript = listening + `$1 & server=$!
listening && $2 && wait $server`

// pair runs a server and a client within one run, in a network namespace with no other listener.
func (u *user) pair(flags []string, server, client string) string {
	u.t.Helper()
	return u.run(append(flags, "sh", "-c", pairScript, "sh", server, client)...)
}
