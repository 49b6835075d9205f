package supervisor_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func TestRulesComeAndGoAndKeepTheirCounts(t *testing.T) {
	t.Parallel()
	c := newUser(t).cluster("--nodes", "3", "--fault", "dup,op=cm-req,nth=1")
	listed := func(want string) {
		t.Helper()
		if got := strings.Join(strings.Fields(c.ctl("fault", "list")), " "); got != want {
			t.Errorf("the rules are %q, want %q", got, want)
		}
	}
	c.serve("node2")
	c.ctl("fault", "add", "dup,op=cm-req,nth=1", "--on", "node3/rxe0")
	c.ping("node1", "node2")
	listed("dup,op=cm-req,nth=1 everywhere fired 1 dup,op=cm-req,nth=1 node3/rxe0 fired 0")

	// The spent rule stays spent, and a rule that needs a device goes to each.
	c.ctl("fault", "add", "dup,dir=out,op=cm-rtu,nth=1")
	c.ping("node1", "node2")
	c.ping("node3", "node2")
	listed("dup,op=cm-req,nth=1 everywhere fired 1 dup,op=cm-req,nth=1 node3/rxe0 fired 1 dup,dir=out,op=cm-rtu,nth=1 everywhere fired 2")

	// A node that starts again has its rules anew, and their old counts stay.
	c.ctl("kill", "node3")
	c.ctl("start", "node3")
	c.ping("node3", "node2")
	c.ctl("fault", "remove", "op=cm-rtu,dup,nth=1,dir=out")
	listed("dup,op=cm-req,nth=1 everywhere fired 1 dup,op=cm-req,nth=1 node3/rxe0 fired 2")
	c.ctl("fault", "clear", "--on", "node3")
	listed("dup,op=cm-req,nth=1 everywhere fired 1")

	// One remove undoes one add on each target, as RemoveFault does in Go.
	c.ctl("fault", "add", "dup,op=cm-req,nth=1")
	c.ctl("fault", "add", "dup,op=cm-req,nth=1", "--on", "node2")
	c.ctl("fault", "remove", "dup,op=cm-req,nth=1")
	listed("dup,op=cm-req,nth=1 everywhere fired 1")

	c.ctl("fault", "add", "drop")
	c.ctl("fault", "add", "drop", "--on", "node2")
	c.ctl("fault", "clear")
	listed("")
	c.ping("node1", "node2")
}

func TestMistakesGetTheNearestName(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	c := u.drive(startJob(t, u.softrdma("cluster", "--nodes", "12", "--devices", "2", "--name", "lab", "cat")))
	c.ctl("fault", "add", "drop=2%")
	for line, want := range map[string]string{
		"exec ndoe2 true":                 `did you mean "node2"?`,
		"exec node40 true":                `did you mean "node12"?`,
		"exec lab true":                   "exec --in lab node1",
		"exec --in lba node1 true":        `did you mean "lab"?`,
		"ctl partition node2 Node3":       `did you mean "node3"?`,
		"ctl down node2/rex1":             `did you mean "node2/rxe1"?`,
		"ctl down rxe1":                   `"node1/rxe1"`,
		"ctl fault add dorp":              `did you mean "drop"?`,
		"ctl fault add drop --on nod3":    `did you mean "node3"?`,
		"ctl fault remove drop=3%":        `did you mean "drop=2%"?`,
		"ctl kill node2/rxe1":             `takes a whole node: did you mean "node2"?`,
		"stat --in /no/such/socket":       "has ended",
		"ctl kill node1":                  "runs the cluster's command",
		"cluster --nodes 251":             "1 to 250",
		"cluster --nodes 200 --devices 6": "at most 1024",
	} {
		contains(t, c.refused(c.softrdma(strings.Fields(line)...)), want)
	}
}

func TestAnAddressStandsForItsDevice(t *testing.T) {
	t.Parallel()
	c := newUser(t).cluster("--nodes", "2", "--devices", "2")
	address := c.ctl("address", "node2/rxe1")
	if got := c.ctl("address", "node2-eth1"); got != address {
		t.Errorf("node2-eth1 has the address %s, want %s", got, address)
	}
	c.ctl("down", address)
	for _, d := range c.report().Devices {
		if d.Up == (d.Node == "node2" && d.Name == "rxe1") {
			t.Errorf("%s/%s is up: %v", d.Node, d.Name, d.Up)
		}
	}
	contains(t, c.succeed(c.on(address, "echo $SOFTRDMA_NODE")), "node2")
}

func TestAKilledNodeSaysNoGoodbye(t *testing.T) {
	testenv.Programs(t, "setsid")
	inBothModes(t, func(t *testing.T, u *user, flags ...string) {
		file := filepath.Join(u.tmp, "all.pcapng")
		c := u.cluster(append(flags, "--nodes", "2", "--pcap", file)...)
		server, stray := c.serve("node2"), startJob(t, c.on("node2", daemon))
		pid := stray.number()
		startJob(t, c.on("node1", "exec rping -c -a "+c.ctl("address", "node2")))
		eventually(t, "traffic", func() bool { return c.report().Devices[1].Counters["bytes-received"] > 0 })

		c.ctl("kill", "node2")
		if _ = server.wait(); running(pid) || server.ProcessState.ExitCode() != 137 {
			t.Errorf("the daemon is running: %v; the server gave %v", running(pid), server.ProcessState)
		}
		contains(t, c.refused(c.softrdma("exec", "node2", "true")), "ctl start node2")
		contains(t, c.succeed(c.softrdma("stat", "--in", c.in)), "KILLED")
		victim := c.ctl("address", "node2")
		for _, p := range captured(t, file) {
			if p.Src.String() == victim && p.DestQP == 1 && len(p.Payload) > 17 && p.Payload[17] == 0x15 { // the attribute of a DREQ
				t.Error("the node sent a DREQ")
			}
		}
		c.ctl("start", "node2")
		c.serve("node2")
		c.ping("node1", "node2")
	})
}

// captured returns the RoCE packets in a capture.
func captured(t *testing.T, path string) (packets []wire.Packet) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	reader, err := capture.NewReader(file)
	must(t, err)
	for {
		record, err := reader.Next()
		if err != nil {
			return packets
		}
		var p wire.Packet
		if p.Decode(slices.Clone(record.Data)) == nil {
			packets = append(packets, p)
		}
	}
}

func TestTheCaptureHoldsEveryPacketOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	file := filepath.Join(u.tmp, "all.pcapng")
	c := u.cluster("--nodes", "2", "--devices", "2", "--pcap", file, "--fault", "drop,op=ack,nth=2", "--fault", "drop,dir=out,op=ack,nth=4")
	c.serve("node2")
	c.ping("node1", "node2/rxe1")
	c.ping("node2", "node2") // which never reaches the switch
	eventually(t, "the capture to match the counters", func() bool {
		sent := uint64(0)
		for _, d := range c.report().Devices {
			sent += d.Counters["packets-sent"] + d.CM.Sent
		}
		return sent == uint64(len(captured(t, file)))
	})
}

func TestAPartitionCutsTCP(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "bash")
	c := userWithNamespaces(t).cluster("--nodes", "3")
	// A node that is reached refuses the connection at once.
	knock := func(from, to string) *job {
		return startJob(t, c.on(from, `bash -c ': </dev/tcp/`+to+`/9' 2>&1 | grep -om1 refused`))
	}
	c.ctl("partition", "node2", "node3")
	knock("node2", "node3").expect("refused")
	across := knock("node1", "node3")
	eventually(t, "a packet to be cut", func() bool { return c.report().Devices[2].Port.Cut > 0 })
	if report := c.report(); report.Devices[0].Port.Delivered > 0 || report.Clusters[0].Nodes[2].Partition != 1 {
		t.Errorf("%+v, and node1's port: %+v", report.Clusters, report.Devices[0].Port)
	}
	c.ctl("heal")
	across.expect("refused")
}

func TestAProcessOutlivesOneOfItsDevices(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u, program := newUser(t), compileFile(t, "devices.c")
	for target, start := range map[string][]string{"mlx5_1": {"run"}, "node1/mlx5_1": {"cluster", "--nodes", "1"}} {
		r := u.drive(startJob(t, u.softrdma(append(start, "--device", "mlx5_0", "--device", "mlx5_1", program, "mlx5_0", "mlx5_1")...)))
		for _, action := range []string{"unplug", "plug"} {
			r.job.expect(action)
			r.ctl(action, target)
			r.ctl(action, target) // which changes nothing
			_, err := io.WriteString(r.job.input, "\n")
			must(t, err)
		}
		r.job.finish()
	}
}

// TestTheProtocolByHand speaks it as docs/reference/control.md describes it.
func TestTheProtocolByHand(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.privileged = true // the test itself is the client
	j := startJob(t, u.softrdma("cluster", "--nodes", "2", "sh", "-c", "echo $SOFTRDMA_CONTROL; exec cat"))
	path, err := j.lines.ReadString('\n')
	must(t, err)
	path = strings.TrimSpace(path)
	for file, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", file, info, err)
		}
	}
	conn, err := net.Dial("unix", path)
	must(t, err)
	defer conn.Close()
	responses := bufio.NewReader(conn)
	for _, exchange := range [][2]string{
		{`{"version": 1, "op": "fault-list"}`, `{"version":1,"faults":[]}`},
		{`{"version": 1, "op": "fault-add", "rule": "drop=2%", "target": "node2"}`, `{"version":1}`},
		{`{"version": 1, "op": "kill", "target": "node3"}`, `{"version":1,"error":"there is no node \"node3\"`},
		{`{"version": 1, "op": "fault-list"}`, `{"version":1,"faults":[{"rule":"drop=2%","target":"node2","fired":0}]}`},
	} {
		_, err := io.WriteString(conn, exchange[0]+"\n")
		must(t, err)
		if got, _ := responses.ReadString('\n'); !strings.HasPrefix(got, exchange[1]) {
			t.Errorf("%s gets %s, want %s", exchange[0], got, exchange[1])
		}
	}
}
