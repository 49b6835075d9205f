package supervisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// TestChecks runs the checks in testdata/checks.c, and holds each to what it should be told.
func TestChecks(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u, checks := newUser(t), compile(t)
	for _, c := range []struct{ name, says string }{
		{"transfer", ""},
		{"post_too_early", "can send only from RTS on"},
		{"resize_cq", ""},
		{"resize_srq", "it holds 3 receives"},
		{"extended_api", ""},
		{"unread_events", "no region or window has that key"},
		{"late_receive", "the peer refused access"},
		{"bad_regions", "is read-only"},
		{"implicit_region", ""},
		{"unmapped_regions", "no longer mapped"},
		{"forked", ""},
		{"after_exec", "no longer mapped"},
		{"not_dumpable", "it is not dumpable"},
		{"garbage", "lines not shown"},
		{"abandoned_call", ""},
		{"killed", "failed"},
		{"cm_options", "another ID is bound"},
		{"cm_migration", ""},
		{"cm_refusals", "nothing listens on that port"},
		{"cm_waiting", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			if out := u.with(t).run(checks, c.name); !strings.Contains(out, c.says) || c.says == "" && out != "" {
				t.Errorf("it said %q, want %q", out, c.says)
			}
		})
	}

	t.Run("busy polling", func(t *testing.T) { u.with(t).run("--busy-poll", checks, "transfer") })

	t.Run("port events", func(t *testing.T) {
		contains(t, u.with(t).run("--fault", "down=20ms,op=write,nth=1", checks, "port_events"), "fired once")
	})

	t.Run("closed standard error", func(t *testing.T) {
		r, w, err := os.Pipe()
		must(t, err)
		defer w.Close()
		r.Close()
		cmd := u.with(t).softrdma("run", checks, "post_too_early")
		cmd.Stderr = w
		must(t, cmd.Run())
	})

	t.Run("counters", func(t *testing.T) {
		contains(t, u.with(t).run("sh", "-c", `"$0" transfer; cat /sys/class/infiniband/rxe0/ports/1/counters/port_rcv_data`, checks), "262144")
	})

	t.Run("all is released", func(t *testing.T) {
		u := u.with(t)
		j := u.start("-q", "sh", "-c", `while read -r check; do "$0" $check; echo $?; done`, checks)
		check := func(name string) {
			fmt.Fprintln(j.input, name)
			j.expect("0")
		}
		check("bad_regions")
		awaitSleep(t, j)
		before := u.device(j).Supervisor
		check("garbage")
		check("killed")
		eventually(t, "the supervisor to hold no more than before", func() bool {
			d := u.device(j)
			return len(d.QPs)+d.CMIDs == 0 && d.Supervisor.Descriptors <= before.Descriptors && d.Supervisor.Goroutines <= before.Goroutines
		})
		awaitSleep(t, j)
	})

	t.Run("the supervisor dies", func(t *testing.T) {
		u := u.with(t)
		j := u.start(checks, "orphaned")
		j.expect("ready")
		out, err := u.softrdma("stat").Output()
		if d := u.device(j); err != nil || len(d.QPs) != 2 || d.QPs[0].State != "RTS" || d.QPs[0].PeerQP != d.QPs[1].Number {
			t.Errorf("stat shows %+v (%v)", d, err)
		}
		contains(t, string(out), "on lo: up, MTU 4096", "checks[", "RTS")
		must(t, j.Process.Signal(syscall.SIGKILL))
		j.expect("all failed")
	})
}

func TestTools(t *testing.T) {
	testenv.Long(t)
	testenv.Programs(t, "gdb", "strace")
	u, checks := newUser(t), compile(t)
	contains(t, u.run("strace", "-e", "trace=connect", checks, "transfer"), "exited with 0")
	contains(t, u.run("gdb", "-batch", "-ex", "break transfer", "-ex", "run", "-ex", "continue", "--args", checks, "transfer"), "exited normally")
	t.Setenv("LSAN_OPTIONS", "detect_leaks=0") // the checks free nothing
	u.run(compile(t, "-fsanitize=address"), "extended_api")
}

func TestRunsFindEachOther(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u, checks := newUser(t), compile(t)
	ask := func(host, want string) {
		t.Helper()
		if got := u.run("-q", checks, "ask", host); got != want+"\n" {
			t.Errorf("%s answers at %s, want %s", got, host, want)
		}
	}
	early := u.start("-q", "sh", "-c", `echo ready; read -r _; "$0" ask 127.0.0.1`, checks) // takes 127.0.0.1
	early.expect("ready")
	u.start("sh", "-c", "echo ready; read -r _").expect("ready") // 127.0.0.2, and does not listen
	ask("127.0.0.1", "nobody")
	u.start(checks, "serve", "third").expect("ready")
	ask("127.0.0.1", "third")
	ask("127.0.0.2", "nobody")
	ask("127.0.0.3", "third")
	fmt.Fprintln(early.input)
	early.expect("third")

	// Eight copies of one test use that same port at once, and each meets its own server.
	var copies sync.WaitGroup
	for i := range 8 {
		tag := fmt.Sprint("copy", i)
		j := u.start("sh", "-c", `"$0" serve $1 | { read -r _; for i in 1 2 3; do "$0" ask 127.0.0.1; done; }`, checks, tag)
		copies.Go(func() {
			for range 3 {
				if line, _ := j.lines.ReadString('\n'); line != tag+"\n" {
					t.Errorf("%s met %q", tag, line)
				}
			}
		})
	}
	copies.Wait()
}

func TestStockPrograms(t *testing.T) {
	needRDMACore(t, "ibv_rc_pingpong", "rping", "ib_write_bw", "grep")
	if !testenv.InNamespace(t) {
		return
	}
	u := newUser(t)
	for _, program := range []string{
		"ibv_rc_pingpong -g 0 -c -n 20 -e", "ibv_uc_pingpong -g 1 -c -n 20", "ibv_ud_pingpong -g 1 -c -n 20",
		"ibv_srq_pingpong -g 1 -c -n 20", "ib_atomic_lat -F -n 20",
		// With -R, perftest connects twice, and its client does not wait for the second listener. -z connects once.
		"ib_read_bw -F -n 20 -z -x 1",
	} {
		t.Run(program, func(t *testing.T) {
			if out := u.with(t).pair(nil, program, program+" 127.0.0.1"); strings.Contains(out, "invalid data") || strings.Contains(out, "softrdma:") {
				t.Error(out)
			}
		})
	}

	t.Run("IPv6", func(t *testing.T) {
		u.with(t).pair([]string{"--addr", "::1"}, "rping -s -V -C 3 -a ::1", "rping -c -V -C 3 -a ::1")
		u.with(t).pair([]string{"--addr", "::1", "--addr", "127.0.0.1"}, "ibv_ud_pingpong -g 2 -n 3", "ibv_ud_pingpong -g 2 -n 3 127.0.0.1")
	})

	t.Run("a forgotten GID is explained", func(t *testing.T) {
		out, _ := u.with(t).softrdma("run", "sh", "-c", pairScript, "sh", "ibv_rc_pingpong", "ibv_rc_pingpong 127.0.0.1").CombinedOutput()
		contains(t, string(out), "to RTR: RoCE needs a global route (is_global and a GID)")
	})

	t.Run("rping under faults", func(t *testing.T) {
		pcap := filepath.Join(u.tmp, "rping.pcapng")
		flags := strings.Fields(lossAndDisorder + " --seed 1 --pcap " + pcap)
		out := u.with(t).pair(flags, "rping -s -V -C 20 -S 60000", "rping -c -V -C 20 -S 60000 -a 127.0.0.1")
		if strings.Count(out, " times\n") != 4 || strings.Contains(out, "mismatch") {
			t.Errorf("want every rule to fire and the data to match:\n%s", out)
		}
		if info, err := os.Stat(pcap); err != nil || info.Size() < 2*20*60000 {
			t.Errorf("the capture lacks the traffic within the device: %v, %v", info, err)
		}
	})

	// The client's run ends while its last packets are delayed, or before its DREQ is repeated.
	for _, fault := range []string{"delay=30ms,dir=out", "drop,op=cm-dreq,dir=out,nth=1"} {
		t.Run("last words under "+fault, func(t *testing.T) {
			u := u.with(t)
			server := u.start("rping", "-s", "-V")
			u.awaitListener()
			u.run("--fault", fault, "rping", "-c", "-V", "-C", "2", "-a", "127.0.0.1")
			contains(t, server.finish(), "DISCONNECT")
		})
	}
}
