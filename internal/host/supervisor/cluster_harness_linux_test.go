package supervisor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/status"
)

// inBothModes runs a test with namespaces and without. The flags choose the mode.
func inBothModes(t *testing.T, test func(t *testing.T, u *user, flags ...string)) {
	t.Run("namespaces", func(t *testing.T) {
		t.Parallel()
		test(t, userWithNamespaces(t))
	})
	t.Run("none", func(t *testing.T) {
		t.Parallel()
		test(t, newUser(t), "--no-namespaces")
	})
}

// userWithNamespaces returns a user whose clusters get namespaces.
func userWithNamespaces(t *testing.T) *user {
	t.Helper()
	testenv.Namespaces(t)
	u := newUser(t)
	if said := u.succeed(u.softrdma("cluster", "--nodes", "1", "true")); said != "" {
		testenv.Missing(t, "namespaces for an ordinary user: %s", said)
	}
	return u
}

// asRootOfANamespace prepares a script that runs as root of a new user and mount namespace.
func (u *user) asRootOfANamespace(script string) *exec.Cmd {
	u.t.Helper()
	testenv.Programs(u.t, "unshare")
	cmd := u.softrdma()
	cmd.Path, _ = exec.LookPath("unshare")
	cmd.Args = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", script}
	return cmd
}

// A rig is a cluster or a run in the background, which a test drives from outside.
type rig struct {
	*user
	job *job
	in  string
}

// cluster starts a cluster with no command, and waits until it is up.
func (u *user) cluster(flags ...string) *rig {
	u.t.Helper()
	return u.drive(startJob(u.t, u.softrdma(append([]string{"cluster"}, flags...)...)))
}

func (u *user) drive(j *job) *rig {
	u.t.Helper()
	r := &rig{u, j, strconv.Itoa(j.Process.Pid)}
	eventually(u.t, "the control socket", func() bool { return r.softrdma("ctl", "--in", r.in, "fault", "list").Run() == nil })
	return r
}

// softrdma prepares a command for which the rig is the default, since the user may have other runs in /tmp.
func (r *rig) softrdma(args ...string) *exec.Cmd {
	cmd := r.user.softrdma(args...)
	cmd.Env = append(cmd.Env, control.Variable+"="+r.in)
	return cmd
}

// ctl runs an action that must succeed, and returns its output.
func (r *rig) ctl(words ...string) string {
	r.t.Helper()
	return r.succeed(r.softrdma(append([]string{"ctl", "--in", r.in}, words...)...))
}

// on prepares a script for a node.
func (r *rig) on(node, script string) *exec.Cmd {
	return r.softrdma("exec", "--in", r.in, node, "--", "sh", "-c", script)
}

func (u *user) succeed(cmd *exec.Cmd) string {
	u.t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.t.Fatalf("%q: %v\n%s", cmd.Args[1:], err, out)
	}
	return strings.TrimSpace(string(out))
}

// refused runs a command that must end with status 2, and returns what it said.
func (u *user) refused(cmd *exec.Cmd) string {
	u.t.Helper()
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 2 {
		u.t.Errorf("%q: %v, want status 2\n%s", cmd.Args[1:], cmd.ProcessState, out)
	}
	return string(out)
}

func (r *rig) report() (report status.Report) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.succeed(r.softrdma("stat", "--json", "--in", r.in))), &report))
	return report
}

// serve starts an rping server on a node, and waits until it listens.
func (r *rig) serve(node string) *job {
	r.t.Helper()
	needRDMACore(r.t, "rping")
	server := startJob(r.t, r.on(node, "exec rping -s -P"))
	eventually(r.t, "a listener", func() bool {
		return slices.ContainsFunc(r.report().Devices, func(d status.Device) bool { return d.Node == node && d.CMIDs > 0 })
	})
	return server
}

// ping has an rping client on one node reach a target.
func (r *rig) ping(from, to string) {
	r.t.Helper()
	r.succeed(r.on(from, "exec rping -c -V -C 5 -a "+r.ctl("address", to)))
}

// stop ends a cluster that has no command, and returns what it said.
func (r *rig) stop() string {
	r.t.Helper()
	must(r.t, r.job.Process.Signal(syscall.SIGTERM))
	return r.job.finish()
}

// number reads a job's next line as a number.
func (j *job) number() (n int) {
	j.t.Helper()
	if _, err := fmt.Fscanln(j.lines, &n); err != nil {
		_ = j.Cancel() // so that its standard error can be read
		j.t.Fatalf("%v; it ended with %v\n%s", err, j.wait(), &j.errors)
	}
	return n
}

// statFields returns those of /proc/PID/stat from the state on, or nothing if the process has gone.
func statFields(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
}

func running(pid int) bool {
	fields := statFields(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

func parentOf(t *testing.T, pid int) int {
	t.Helper()
	parent, err := strconv.Atoi(statFields(pid)[1])
	must(t, err)
	return parent
}

// daemon is a script that leaves a process behind which has cut all its ties, and prints that process's ID.
const daemon = `(setsid env -i sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &)`
