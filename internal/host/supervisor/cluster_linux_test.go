package supervisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestNodesSeeOnlyTheirOwnDevices(t *testing.T) {
	inBothModes(t, func(t *testing.T, u *user, flags ...string) {
		c := u.cluster(append(flags, "--nodes", "3", "--device", "mlx5_0", "--device", "mlx5_1")...)
		seen := map[string]bool{}
		for _, node := range []string{"node1", "node2", "node3"} {
			for word := range strings.FieldsSeq(c.succeed(c.on(node, "cat /sys/class/infiniband/*/node_guid /sys/class/infiniband/*/ports/1/gids/1"))) {
				seen[word] = true
			}
		}
		if len(seen) != 3*2*2 {
			t.Errorf("the GUIDs and GIDs are %v", seen)
		}
		// The two listeners have the same port, and each hears both rails.
		c.serve("node2")
		c.serve("node3")
		c.ping("node1", "node2/mlx5_1")
		c.ping("node2", "node3/mlx5_0")
		var busy []string
		for _, d := range c.report().Devices {
			if d.Counters["bytes-received"] > 0 {
				busy = append(busy, d.Node+"/"+d.Name)
			}
		}
		if got, want := strings.Join(busy, " "), "node1/mlx5_1 node2/mlx5_0 node2/mlx5_1 node3/mlx5_0"; got != want {
			t.Errorf("the traffic was on %s, want %s", got, want)
		}
		if said := c.stop(); strings.Count(said, "without namespaces") != len(flags) {
			t.Errorf("with the flags %q, the cluster said:\n%s", flags, said)
		}
	})
}

func TestANodeLooksLikeAMachine(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "ip", "getent", "busybox", "ibv_devices")
	c := userWithNamespaces(t).cluster("--nodes", "2", "--devices", "2")
	for script, want := range map[string]string{
		"hostname":           "node2",
		"getent hosts node1": "198.18.0.1 node1 node1-eth0",
		"ip -br -4 address | sed 's/@if[0-9]*//'":                                        "lo UNKNOWN 127.0.0.1/8 eth0 UP 198.18.0.2/24 eth1 UP 198.18.1.2/24",
		"ip route show default; ip -6 route show default":                                "",
		"busybox ls /sys/class/infiniband /sys/class/infiniband/rxe1/device/net | xargs": "/sys/class/infiniband: rxe0 rxe1 /sys/class/infiniband/rxe1/device/net: eth1",
		"busybox realpath /sys/class/infiniband/rxe1/device":                             "/sys/devices/pci5352:00/5352:02:00.0",
		"busybox cat /sys/class/net/eth1/address":                                        "02:53:c6:12:01:02",
		"env -i $(command -v ibv_devices) | grep -c rxe":                                 "2",
		"env -i $SOFTRDMA ctl address node1/rxe1":                                        "198.18.1.1",
		"grep CapAmb /proc/self/status":                                                  "CapAmb: 0000000000000000",
	} {
		if got := strings.Join(strings.Fields(c.succeed(c.on("node2", script))), " "); got != want {
			t.Errorf("%s gives %q, want %q", script, got, want)
		}
	}
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	if c.succeed(c.on("node1", bootID)) == c.succeed(c.on("node2", bootID)) {
		t.Error("the nodes have one boot ID")
	}

	// A static program has no shim to ask for fresh counters.
	c.serve("node2")
	watcher := startJob(t, c.on("node2", `echo watching
		exec busybox sh -c 'until [ "$(cat /sys/class/infiniband/rxe0/ports/1/counters/port_rcv_packets)" -gt 0 ]; do sleep 0.1; done'`))
	watcher.expect("watching")
	c.ping("node1", "node2")
	watcher.finish()
}

func TestBothKindsOfInterface(t *testing.T) {
	testenv.Programs(t, "ip", "busybox", "mount")
	for kind, start := range map[string]func(u *user) *rig{
		"tun": func(u *user) *rig {
			testenv.TUN(u.t)
			u.privileged = true // in case the file is root's alone
			return u.cluster("--nodes", "2")
		},
		"veth": func(u *user) *rig {
			return u.drive(startJob(u.t, u.asRootOfANamespace(`mount -t tmpfs none /dev/net; exec "$SOFTRDMA" cluster --nodes 2`)))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := start(userWithNamespaces(t))
			// So much TCP needs both checksums and segmentation.
			download := func() {
				t.Helper()
				startJob(t, c.on("node2", "head -c 300000 /dev/zero | busybox nc -l -p 7000"))
				eventually(t, "the listener", func() bool { return c.on("node2", "grep -q ':1B58 0*:0000 0A' /proc/net/tcp*").Run() == nil })
				client := startJob(t, c.on("node1", "busybox nc node2 7000 | wc -c"))
				client.expect("300000")
				client.input.Close()
			}
			link := func() string { return c.succeed(c.on("node2", "ip -d link")) }
			contains(t, link(), kind, "state UP")
			c.ctl("down", "node2")
			contains(t, link(), "NO-CARRIER")
			c.ctl("up", "node2")
			download()
			if c.ctl("unplug", "node2"); strings.Contains(link(), "eth0") {
				t.Error("an unplugged device has left its interface")
			}
			c.ctl("plug", "node2")
			download()
			c.ctl("kill", "node2")
			c.ctl("start", "node2")
			download()
		})
	}
}

func TestWhatStartsOnANode(t *testing.T) {
	t.Parallel()
	needRDMACore(t, "ibv_devinfo")
	u := userWithNamespaces(t)
	onNode := []string{"cluster", "--nodes", "1", u.binary}
	contains(t, u.succeed(u.softrdma(append(onNode, "cluster", "--nodes", "1", "--device", "inner", "ibv_devinfo")...)), "inner", "PORT_ACTIVE")
	contains(t, u.refused(u.softrdma(append(onNode, "run", "true")...)), "cannot work on a cluster's node")
}

func TestForbiddenNamespacesCostOneLine(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "setpriv")
	u := userWithNamespaces(t)
	out := u.succeed(u.asRootOfANamespace(`echo 0 >/proc/sys/user/max_user_namespaces &&
		exec setpriv --securebits +noroot "$SOFTRDMA" cluster --nodes 2 -- "$SOFTRDMA" ctl address node2`))
	if contains(t, out, "namespaces do not work here", "\n127."); strings.Count(out, "\n") != 1 {
		t.Errorf("it said:\n%s", out)
	}
}

func TestNothingOutlivesACluster(t *testing.T) {
	testenv.Programs(t, "setsid")
	endings := map[string]func(c *rig, supervisor int) error{
		"its command ends": func(c *rig, _ int) error { return c.job.input.Close() },
		"SIGTERM":          func(c *rig, _ int) error { return c.job.Process.Signal(syscall.SIGTERM) },
		"SIGKILL":          func(c *rig, _ int) error { return c.job.Process.Kill() },
		"its group dies":   func(c *rig, _ int) error { return syscall.Kill(-c.job.Process.Pid, syscall.SIGKILL) },
		"supervisor dies":  func(_ *rig, supervisor int) error { return syscall.Kill(supervisor, syscall.SIGKILL) },
	}
	inBothModes(t, func(t *testing.T, u *user, flags ...string) {
		for name, end := range endings {
			args := append(append([]string{"cluster", "--nodes", "2"}, flags...), "sh", "-c", daemon+"; exec cat")
			c := u.drive(startJob(t, u.softrdma(args...)))
			onNode2 := startJob(t, c.on("node2", daemon))
			pids := []int{c.job.number(), onNode2.number()}
			onNode2.finish()
			shepherd := parentOf(t, pids[1])
			must(t, end(c, parentOf(t, shepherd)))
			for _, pid := range append(pids, shepherd) {
				eventually(t, fmt.Sprint("the end of process ", pid, " after ", name), func() bool { return !running(pid) })
			}
			eventually(t, "the folder to go after "+name, func() bool { return len(u.leftovers()) == 0 })
		}
	})
}

func TestEightClustersAtOnce(t *testing.T) {
	testenv.Long(t)
	inBothModes(t, func(t *testing.T, u *user, flags ...string) {
		var clusters []*rig
		addresses := map[string]bool{}
		for range 8 {
			c := u.cluster(append(flags, "--nodes", "2")...)
			c.serve("node2")
			clusters, addresses[c.ctl("address", "node2")] = append(clusters, c), true
		}
		if len(flags) > 0 && len(addresses) != 8 {
			t.Errorf("clusters that share the machine's network share addresses: %v", addresses)
		}
		contains(t, u.refused(u.softrdma("ctl", "heal")), "--in", clusters[7].in)
		if shown := u.succeed(clusters[7].on("node1", "$SOFTRDMA stat")); strings.Count(shown, "2 nodes") != 1 || !strings.Contains(shown, clusters[7].in) {
			t.Errorf("stat on a node of cluster %s shows:\n%s", clusters[7].in, shown)
		}
		clusters[0].ctl("kill", "node2")
		clusters[1].ctl("partition", "node2")
		clusters[2].ctl("fault", "add", "drop")
		for _, c := range clusters[3:] {
			c.ping("node1", "node2")
		}
	})
}

func TestIdleNodesAreCheap(t *testing.T) {
	testenv.Long(t)
	const nodes = 250
	c := userWithNamespaces(t).cluster("--nodes", fmt.Sprint(nodes))
	last := startJob(t, c.on(fmt.Sprint("node", nodes), "echo $PPID; exec cat"))
	shepherd := last.number()
	for pid, limit := range map[int]int{parentOf(t, shepherd): nodes * 1024, shepherd: 2048} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(t, err)
		var kilobytes int
		_, line, _ := strings.Cut(string(text), "RssAnon:")
		if _, err := fmt.Sscan(line, &kilobytes); err != nil || kilobytes > limit {
			t.Errorf("process %d holds %d KB (%v), want at most %d", pid, kilobytes, err, limit)
		}
	}
}

func TestIdleNodesNeedNoThreads(t *testing.T) {
	testenv.Long(t)
	out, err := limited(t, "--nproc=100", "cluster", "--nodes", "128", "sh", "-c",
		`for n in $(seq 128); do "$SOFTRDMA" exec node$n true || exit 0; done`)
	if contains(t, out, "no room for the threads that would serve node"); err != nil {
		t.Errorf("%v\n%.2000s", err, out)
	}
}

// The user has no other process here, and so no other cluster or run.
func TestTheOnlyClusterIsTheDefault(t *testing.T) {
	t.Parallel()
	const script = `"$SOFTRDMA" cluster -q --nodes 2 & until "$SOFTRDMA" ctl heal 2>/dev/null; do kill -0 $! || exit; done
		"$SOFTRDMA" exec node2 printenv SOFTRDMA_NODE; kill $!; wait $!`
	if out, err := alone(t, "sh", "-c", script).CombinedOutput(); err != nil || string(out) != "node2\n" {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestTheRegisterExample(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	needRDMACore(t, "cc", "python3")
	testenv.File(t, "/usr/include/rdma/rdma_cma.h", "librdmacm-dev")
	u, example := newUser(t), filepath.Join(testenv.PublicDir(t), "register")
	must(t, os.CopyFS(example, os.DirFS("../../../examples/register")))
	cmd := u.softrdma("cluster", "-q", "--nodes", "4", "--devices", "2", "--", "python3", filepath.Join(example, "test_register.py"))
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(u.binary)+":/usr/bin:/bin")
	contains(t, u.succeed(cmd), "Ran 3 tests", "\nOK")
}
