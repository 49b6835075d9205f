package supervisor_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// A verdict is how a run with --report ended.
type verdict struct {
	status   int
	stderr   string
	findings []diag.Finding
}

// judge runs softrdma with --report. It ends the command at a warning, which stands for a hang.
func (u *user) judge(subcommand string, args ...string) (v verdict) {
	u.t.Helper()
	path := filepath.Join(testenv.PublicDir(u.t), "report.json")
	cmd := u.softrdma(append([]string{subcommand, "--report", path}, args...)...)
	stderr, err := cmd.StderrPipe()
	must(u.t, err)
	var stdout strings.Builder
	cmd.Stdout = &stdout
	must(u.t, cmd.Start())
	for lines := bufio.NewReader(stderr); err != io.EOF; { //nolint:errorlint // ReadString returns it bare
		var line string
		line, err = lines.ReadString('\n')
		if v.stderr += line; strings.HasPrefix(line, "softrdma: warning: ") {
			must(u.t, cmd.Process.Signal(syscall.SIGTERM))
		}
	}
	_ = cmd.Wait() // the status tells
	var report struct {
		Format   int
		Findings []diag.Finding
	}
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &report) != nil || report.Format != 1 || stdout.Len() > 0 {
		u.t.Fatalf("%v: the report is %.200q (%v)\n%s%s", args, data, err, &stdout, v.stderr)
	}
	v.status, v.findings = cmd.ProcessState.ExitCode(), report.Findings
	return v
}

func (v verdict) kinds(notes bool) (kinds []string) {
	for _, f := range v.findings {
		if (f.Severity == diag.Note) == notes && !slices.Contains(kinds, string(f.Kind)) {
			kinds = append(kinds, string(f.Kind))
		}
	}
	return kinds
}

func TestCheckFindsMistakesAndNothingElse(t *testing.T) {
	u, program := newUser(t), compileFile(t, "mistakes.c", "-g", "-O1", "-Wno-use-after-free")
	source, err := os.ReadFile("testdata/mistakes.c")
	must(t, err)
	for _, match := range regexp.MustCompile(`RUN\((fine_\w+|(\w+?)__\w+)\)`).FindAllStringSubmatch(string(source), -1) {
		name, kind := match[1], strings.ReplaceAll(match[2], "_", "-")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, correct := u.with(t), []string{"--check", program, name}
			if kind != "" {
				correct = append(correct, "fixed")
				v := u.judge("run", "--check", program, name)
				if !slices.Equal(v.kinds(false), []string{kind}) || v.status == 0 || len(v.findings[0].Stacks) < 2 {
					t.Fatalf("status %d, and not one %s with two stacks:\n%s", v.status, kind, v.stderr)
				}
				contains(t, v.stderr, " "+name+" ", "/testdata/mistakes.c:")
			}
			if v := u.judge("run", correct...); v.status != 0 || v.kinds(false) != nil {
				t.Errorf("the correct program ended with %d:\n%s", v.status, v.stderr)
			}
		})
	}
}

func TestCheckReports(t *testing.T) {
	u, program := newUser(t), compileFile(t, "mistakes.c", "-g", "-Wno-use-after-free")
	run := func(name string, test func(t *testing.T, u *user)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, u.with(t)) })
	}
	run("each place once, with a count", func(t *testing.T, u *user) {
		v := u.judge("run", "--check", "-q", "sh", "-c", `"$0" $1 && "$0" $1`, program, "buffer_reused__five_times")
		if v.status != 1 || v.findings[0].Count != 10 || strings.Count(v.stderr, "The request was posted") != 1 {
			t.Errorf("status %d:\n%s", v.status, v.stderr)
		}
		contains(t, v.stderr, "check: errors 1, warnings 0", "(10 times)")
	})
	run("ignored, or without the flag", func(t *testing.T, u *user) {
		for _, flags := range [][]string{{"--check", "--ignore", "stale-region"}, {"-q"}} {
			if v := u.judge("run", append(flags, program, "stale_region__freed")...); v.status != 0 || v.kinds(false) != nil {
				t.Errorf("%v: status %d:\n%s", flags, v.status, v.stderr)
			}
		}
		out, _ := u.softrdma("run", "--ignore", "stale_region", "true").CombinedOutput()
		contains(t, string(out), "did you mean stale-region?")
	})
	run("notes", func(t *testing.T, u *user) {
		v := u.judge("run", "--check", program, "notes")
		if got := v.kinds(true); v.status != 0 ||
			slices.ContainsFunc([]string{"early-send", "leak", "profile-limit", "small-cq"}, func(k string) bool { return !slices.Contains(got, k) }) {
			t.Errorf("status %d and notes %v:\n%s", v.status, got, v.stderr)
		}
	})
	run("an SRQ feeds its CQ once, and each leak has its stack", func(t *testing.T, u *user) {
		contains(t, u.judge("run", "--check", program, "shared_queue").stderr, "a CQ of 113 entries is fed by queues of 114")
		v := u.judge("run", "--check", program, "shared_queue", "fixed")
		contains(t, v.stderr, "a PD was never destroyed, in open_device ", "an SRQ was never destroyed, in shared_queue ", "a window was never")
		if slices.Contains(v.kinds(true), "small-cq") || strings.Count(v.stderr, "a PD was") != 1 {
			t.Error(v.stderr)
		}
	})
	run("a receive of an SRQ has its stack on any device", func(t *testing.T, u *user) {
		v := u.judge("run", "--check", "--devices", "2", program, "stale_shared_receive")
		contains(t, v.stderr, "error: stale-region", "The receive was posted at:\n    #0 ibv_post_srq_recv ")
	})
	run("in a cluster", func(t *testing.T, u *user) {
		v := u.judge("cluster", "--nodes", "2", "--check", "--", u.binary, "exec", "node2", "--", program, "stale_region__freed")
		if v.status != 1 {
			t.Errorf("status %d", v.status)
		}
		contains(t, v.stderr, "error: stale-region: node2: mistakes[", "The memory was freed at:\n    #0 stale_region__freed ")
	})
	for _, name := range []string{"unacked_event__cq", "missed_wakeup__poll"} {
		run("a hint without the flag: "+name, func(t *testing.T, u *user) {
			if v := u.judge("run", program, name); len(v.kinds(false)) != 1 || strings.Count(v.stderr, "\n") != 1 {
				t.Errorf("want one line:\n%s", v.stderr)
			}
		})
	}
	run("stat", func(t *testing.T, u *user) {
		j := u.start("--name", "checked", "--check", "sh", "-c", `"$0" stale_region__freed; echo done; read -r _`, program)
		j.expect("done")
		must(t, u.softrdma("ctl", "--in", "checked", "unplug", "rxe0").Run()) // the findings outlive the device
		if runs := u.stat("--in", "checked").Runs; len(runs) != 1 || len(runs[0].Findings) != 1 || runs[0].Findings[0].Kind != diag.StaleRegion {
			t.Errorf("stat gave %+v", runs)
		}
		text, err := u.softrdma("stat", "--in", "checked").Output()
		must(t, err)
		contains(t, string(text), "unplugged rxe0", "finding   error: stale-region")
	})
	run("stat of a stopped run", func(t *testing.T, u *user) {
		j := u.start("--name", "sleeper", "sh", "-c", "echo up; read -r _")
		j.expect("up")
		must(t, j.Process.Signal(syscall.SIGSTOP))
		must(t, unix.Waitid(unix.P_PID, j.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
		contains(t, u.succeed(u.softrdma("stat", "--in", "sleeper")), "because they are stopped: 1")
		must(t, j.Process.Signal(syscall.SIGCONT))
	})
	run("stat of a cluster", func(t *testing.T, u *user) {
		c := u.cluster("--nodes", "2", "--check")
		c.succeed(c.on("node2", program+" stale_region__freed; true"))
		contains(t, c.succeed(c.softrdma("stat", "--in", c.in)), "finding   error: stale-region: node2: ")
	})
	run("no traffic", func(t *testing.T, u *user) {
		contains(t, u.run("sh", "-c", "exec 3<>/dev/infiniband/uverbs0"), "opened the device, and yet the run sent no packet")
		contains(t, u.run("sh", "-c", "ln -s /bin/true mpirun.openmpi && ./mpirun.openmpi"), "unless it is given --mca pml ucx")
		contains(t, u.succeed(u.softrdma("cluster", "--nodes", "2", "--", "./mpirun.openmpi")), "check that its MPI has UCX")
		if out := u.run(program, "fine_on_demand"); out != "" {
			t.Errorf("a run with traffic said %q", out)
		}
	})
}

func TestCheckBesideAddressSanitizer(t *testing.T) {
	testenv.Long(t)
	u, program := newUser(t), compileFile(t, "mistakes.c", "-g", "-fsanitize=address", "-Wno-use-after-free")
	for _, name := range []string{"stale_region__freed", "stale_region__mapped_over"} {
		v := u.judge("run", "--check", "env", "ASAN_OPTIONS=detect_leaks=0", program, name)
		contains(t, v.stderr, "error: stale-region", " at:\n    #0 ")
		if v.status != 1 || strings.Contains(v.stderr, "AddressSanitizer") || len(v.findings[0].Stacks) != 3 {
			t.Errorf("%s: status %d:\n%s", name, v.status, v.stderr)
		}
	}
}
