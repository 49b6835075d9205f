package supervisor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
)

// The arguments of testdata/cm.c.
const deviceAddr, silentAddr, otherAddr = lab.GuestIP, "198.18.0.77", "198.19.9.9"

func configureNetwork(t *testing.T, commands ...string) {
	t.Helper()
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("ip %v: %v\n%s", commands, err, out)
	}
}

// onEthernet moves the test into a network namespace where eth0 has deviceAddr, as [testenv.InNamespace] does.
func onEthernet(t *testing.T, programs ...string) bool {
	t.Helper()
	needRDMACore(t, append(programs, "ip")...)
	if !testenv.InNamespace(t) {
		return false
	}
	configureNetwork(t, "link add eth0 type veth peer name eth1", "address add "+deviceAddr+"/24 dev eth0",
		"link set eth0 up", "link set eth1 up", "address add "+otherAddr+"/32 dev lo")
	return true
}

// compareWithLinux holds the output of testdata/cm.c to testdata/cm.txt, in which the pairs are replaced.
func compareWithLinux(t *testing.T, output []byte, pairs ...string) {
	t.Helper()
	linux, err := os.ReadFile("testdata/cm.txt")
	must(t, err)
	got, want := strings.Split(string(output), "\n"), strings.Split(strings.NewReplacer(pairs...).Replace(string(linux)), "\n")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Errorf("line %d is %q, want %q", i+1, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Errorf("there are %d lines, want %d", len(got), len(want))
	}
}

func TestRDMACMAnswersAsLinuxDoes(t *testing.T) {
	testenv.Long(t)
	if !onEthernet(t) {
		return
	}
	cmd := newUser(t).softrdma("run", "--addr", deviceAddr, "--", compileFile(t, "cm.c", "-pthread"), deviceAddr, silentAddr, otherAddr)
	var said strings.Builder
	cmd.Stderr = &said
	output, err := cmd.Output()
	if err != nil {
		t.Errorf("%v\n%s", err, &said)
	}
	compareWithLinux(t, output, "listen twice: EINVAL", "listen twice: ok", "on a listener: EINVAL", "on a listener: ok")
	contains(t, said.String(), "rdma_listen: the ID is listening already, which Linux refuses with EINVAL")
}

func TestRxeGivesTheRecordedAnswers(t *testing.T) {
	l := labtest.Start(t, lab.Config{}, "cc", "ip")
	if l == nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	program, err := os.Open(compileFile(t, "cm.c", "-pthread"))
	must(t, err)
	defer program.Close()
	guest := l.Shell(ctx, fmt.Sprintf(`cd "$TMPDIR" && cat >cm && chmod +x cm && ip address add %s/32 dev lo && ./cm %s %s %[1]s`, otherAddr, deviceAddr, silentAddr))
	var output strings.Builder
	guest.Stdin, guest.Stdout, guest.Stderr = program, &output, &output
	if err := guest.Run(); err != nil {
		t.Error(err)
	}
	compareWithLinux(t, []byte(output.String()))
}

// While one thread's first call probes for AF_IB, librdmacm gives the others the newer commands.
func TestThreadsMakeTheirFirstRDMACMCallsTogether(t *testing.T) {
	program := compileFile(t, "cm.c", "-pthread")
	if testenv.InNamespace(t) {
		newUser(t).run("sh", "-ec", `for i in $(seq 30); do "$0" threads; done`, program)
	}
}

func TestNobodyAnswersOnATAP(t *testing.T) {
	testenv.TUN(t)
	if !onEthernet(t, "ucmatose") {
		return
	}
	configureNetwork(t, "tuntap add tap0 mode tap", "address add 198.18.1.1/24 dev tap0", "link set tap0 up")
	u := newUser(t)
	u.privileged = true // the TAP is root's
	said := u.run("--tap", "tap0", "--addr", "198.18.1.2/24", "sh", "-c", "! ucmatose -s 198.18.1.77 && ! ucmatose -s 198.19.0.1")
	contains(t, said, "ADDR_ERROR: nobody answers for 198.18.1.77 on tap0", "ADDR_ERROR: cannot reach 198.19.0.1: it is outside the device's subnets")
}

func TestStockProgramsFollowTheInterface(t *testing.T) {
	if !onEthernet(t, "ibv_asyncwatch", "rping", "rdma", "stdbuf") {
		return
	}
	u := newUser(t)
	j := u.start("--addr", deviceAddr, "sh", "-c", `
		stdbuf -oL ibv_asyncwatch >events &
		rping -s -d -a `+deviceAddr+` >cm 2>&1 &
		until grep -q FD events && rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
		echo ready
		while read -r condition; do until eval "$condition" >/dev/null 2>&1; do sleep 0.01; done; echo seen; done
		kill $(jobs -p) 2>/dev/null; exit 0`)
	j.expect("ready")
	const gid = "/sys/class/infiniband/rxe0/ports/1/gids/1"
	for _, step := range []struct{ change, condition string }{
		{"link set eth0 down", "grep PORT_ERR events && rdma link | grep DOWN"},
		{"link set eth0 up", "grep PORT_ACTIVE events && rdma link | grep ACTIVE"},
		{"address del " + deviceAddr + "/24 dev eth0", "grep GID_CHANGE events && grep 'ADDR_CHANGE\\|unhandled event' cm && ! grep ffff " + gid},
		{"address add " + deviceAddr + "/24 dev eth0", "grep ffff " + gid},
		{"link del eth0", "grep DEVICE_FATAL events && grep 'device removal' cm && ! rdma dev | grep rxe0 && ! ls /sys/class/infiniband/rxe0"},
	} {
		configureNetwork(t, step.change)
		fmt.Fprintln(j.input, step.condition)
		j.expect("seen")
	}
	j.input.Close()
	contains(t, j.finish(), "its interface eth0 has been deleted")
}

func TestTheRDMAToolShowsObjectsWithTheirOwners(t *testing.T) {
	needRDMACore(t, "rdma", "rping")
	if !testenv.InNamespace(t) {
		return
	}
	u := newUser(t)
	u.run("sh", "-ec", listening+`
		rping -s >/dev/null 2>&1 & server=$!
		listening
		rping -c -a 127.0.0.1 >/dev/null 2>&1 & client=$!
		until [ "$(rdma resource show qp | grep -c RTS)" = 2 ] && ! rdma statistic | grep -q 'sent_pkts 0'; do sleep 0.01; done
		for what in dev link resource statistic; do rdma -j $what >$what; done
		for kind in qp cq pd mr ctx cm_id; do rdma -j resource show $kind >$kind; done
		rdma system | grep 'copy-on-fork on'
		if rdma link delete rxe0; then exit 1; fi
		kill -9 $server $client`)
	type entry struct {
		Ifname, Comm, State, Netdev, Type string
		QP, PID                           int
		Sent                              int `json:"sent_pkts"`
	}
	owned := func(e entry) bool { return e.Comm == "rping" && e.PID > 0 }
	for name, holds := range map[string]func(entry) bool{
		"dev":       func(e entry) bool { return e.Ifname == "rxe0" },
		"link":      func(e entry) bool { return e.State == "ACTIVE" && e.Netdev == "lo" },
		"resource":  func(e entry) bool { return e.QP == 2 },
		"statistic": func(e entry) bool { return e.Sent > 0 },
		"qp":        func(e entry) bool { return owned(e) && e.Type == "RC" && e.State == "RTS" },
		"cm_id":     func(e entry) bool { return owned(e) && (e.State == "LISTEN" || e.State == "CONNECT") },
		"cq":        owned, "pd": owned, "mr": owned, "ctx": owned,
	} {
		text, err := os.ReadFile(filepath.Join(u.tmp, name))
		must(t, err)
		var entries []entry
		if err := json.Unmarshal(text, &entries); err != nil || len(entries) == 0 {
			t.Errorf("%s: %v in %s", name, err, text)
		}
		for _, e := range entries {
			if !holds(e) {
				t.Errorf("%s: %+v is wrong in %s", name, e, text)
			}
		}
	}
}

// A listener that has used a device goes on to use the device that takes its place.
func TestAListenerOnANodeOutlivesAnUnplug(t *testing.T) {
	needRDMACore(t, "rdma", "rping")
	testenv.Namespaces(t)
	out, err := newUser(t).softrdma("cluster", "--nodes", "2", "--devices", "2", "--", "sh", "-ec", `
		rping -s -P >/dev/null 2>&1 &
		until rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
		for round in before after; do
			"$SOFTRDMA" exec node2 -- rping -c -C 1 -a "$("$SOFTRDMA" ctl address node1/rxe1)"
			until rdma resource | grep -q 'rxe1: .* qp 0 cm_id 1 '; do sleep 0.01; done
			"$SOFTRDMA" ctl unplug node1/rxe1
			[ "$(rdma dev | wc -l)" = 1 ]
			"$SOFTRDMA" ctl plug node1/rxe1
		done
		rdma link; rdma dev`).CombinedOutput()
	if err != nil {
		t.Errorf("%v", err)
	}
	contains(t, string(out), "rxe0/1 state ACTIVE physical_state LINK_UP netdev eth0", "rxe1/1 state ACTIVE physical_state LINK_UP netdev eth1", "3: rxe1:")
}
