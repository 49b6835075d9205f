package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

// An rxeExchange is one run of softrdma pingpong against a stock ping-pong on the real rxe.
type rxeExchange struct {
	link      string // "tap", or "udp" for an unprivileged user's socket
	family    string // "ipv4" or "ipv6"
	role      string // softrdma's: "client" or "server"
	transport string
	variant   string   // ends the test's name
	flags     []string // for both ends
	loss      lab.Loss
}

func rxeExchanges() (all []rxeExchange) {
	for _, link := range []string{"tap", "udp"} {
		for _, family := range []string{"ipv4", "ipv6"} {
			for _, role := range []string{"client", "server"} {
				for _, transport := range []string{"rc", "uc", "ud"} {
					all = append(all, rxeExchange{link, family, role, transport, "clean", []string{"-n", "30"}, lab.Loss{}})
				}
				// The messages alone are 480 packets, so the loss ends before the last of them.
				all = append(all, rxeExchange{link, family, role, "rc", "loss", []string{"-n", "60"}, lab.Loss{Percent: 5, First: 440}})
			}
		}
	}
	// UC sends nothing again, so with it rxe must accept every packet that the kernel cuts from a run.
	// 65 packets are more than one run holds, and the most that rxe sends without the pause of [missedWakeUp].
	for _, family := range []string{"ipv4", "ipv6"} {
		all = append(all, rxeExchange{"tap", family, "client", "uc", "runs", []string{"-n", "10", "-s", "65537"}, lab.Loss{}})
	}
	return append(all,
		rxeExchange{"tap", "ipv4", "server", "rc", "runs", []string{"-n", "10", "-m", "4096", "-s", "100001"}, lab.Loss{}},
		rxeExchange{"tap", "ipv4", "client", "rc", "defaults", nil, lab.Loss{}},
		rxeExchange{"tap", "ipv6", "server", "rc", "large", []string{"-n", "10", "-m", "4096", "-s", "100001"}, lab.Loss{}},
		rxeExchange{"udp", "ipv4", "client", "rc", "large", []string{"-n", "10", "-m", "4096", "-s", "100001"}, lab.Loss{}},
	)
}

// addr returns the address of softrdma's device.
func (x rxeExchange) addr() string {
	return map[[2]string]string{
		{"tap", "ipv4"}: lab.DeviceIP, {"tap", "ipv6"}: lab.DeviceIP6,
		{"udp", "ipv4"}: lab.HostIP, {"udp", "ipv6"}: lab.HostIP6,
	}[[2]string{x.link, x.family}]
}

func TestPingpongAgainstRxe(t *testing.T) {
	programs := []string{"ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "nft", "dumpcap", "tshark"}
	labtest.Needs(t, lab.Config{}, programs...)
	program := testenv.Binary(t) // before the guest's lock, which other packages wait for
	l := labtest.Start(t, lab.Config{})
	if l == nil {
		return
	}
	stopCapture := captureGuestPort(t)
	var ran []rxeExchange
	for i, x := range rxeExchanges() {
		t.Run(strings.Join([]string{x.link, x.family, x.role, x.transport, x.variant}, "-"), func(t *testing.T) {
			// Under loss, rxe can fall silent for good when the ACK of a whole message arrives while it is
			// sending that message again. A stall is forgiven once, and only if the capture shows just that.
			if stalled := x.run(t, l, program, 18515+i, x.loss.Percent > 0); stalled {
				x.run(t, l, program, 18615+i, false)
			}
			ran = append(ran, x)
		})
	}
	checkWithTshark(t, stopCapture(), ran)
}

func (x rxeExchange) run(t *testing.T, l *lab.Lab, program string, port int, mayStall bool) (stalled bool) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	both := append([]string{"-c", "-p", strconv.Itoa(port)}, x.flags...)

	ours := exec.CommandContext(ctx, program, append([]string{"pingpong", "--type", x.transport, "--addr", x.addr()}, both...)...)
	if x.link == "tap" {
		ours.Args = append(ours.Args, "--tap", lab.TAP)
	} else {
		testenv.Unprivileged(t, ours)
	}
	if x.variant == "runs" {
		defer allowRuns(t, map[string]int{"uc": 1024, "rc": 4096}[x.transport])()
	}
	pcap := filepath.Join(testenv.PublicDir(t), "ours.pcapng")
	if mayStall {
		ours.Args = append(ours.Args, "--pcap", pcap)
	}
	gid := l.GIDIndex()
	if x.family == "ipv6" {
		gid = l.GIDIndex6()
	}
	stock := l.Command(ctx, "ibv_"+x.transport+"_pingpong", append(both, "-g", strconv.Itoa(gid))...)
	if x.flags != nil {
		// A stock program that polls keeps rxe from the guest's one CPU for milliseconds at a time.
		stock.Args = append(stock.Args, "--events")
	}
	var ourOutput, ourErrors, stockOutput bytes.Buffer
	stock.Stdout, stock.Stderr, ours.Stderr = &stockOutput, &stockOutput, &ourErrors

	if x.loss.Percent > 0 {
		if err := l.StartLoss(x.loss); err != nil {
			t.Fatal(err)
		}
		defer func() {
			if dropped, err := l.StopLoss(); err != nil || dropped == 0 {
				t.Errorf("nftables dropped %d packets: %v", dropped, err)
			}
		}()
	}

	// The stock servers listen on IPv4 alone, whichever family carries the RDMA.
	var stockErr error
	if x.role == "client" {
		ours.Args = append(ours.Args, lab.GuestIP)
		if err := errors.Join(stock.Start(), l.AwaitListener(ctx, port)); err != nil {
			t.Fatalf("%v, %v\n%s", err, stock.Wait(), &stockOutput)
		}
	}
	stdout, err := ours.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := ours.Start(); err != nil {
		t.Fatal(err)
	}
	lines := io.TeeReader(stdout, &ourOutput)
	if x.role == "server" {
		awaitLine(lines, "waiting for a client")
		stock.Args = append(stock.Args, lab.HostIP)
		stockErr = stock.Start()
	}
	_, _ = io.Copy(io.Discard, lines)
	ourErr := ours.Wait()
	if ourErr != nil {
		cancel() // a stock program waits for ever
	}
	stockErr = errors.Join(stockErr, stock.Wait())

	if mayStall && strings.Contains(ourErrors.String(), "nothing has come") && allAcknowledged(t, pcap) {
		testenv.Retrying(t, "rxe fell silent with every packet acknowledged: %s", &ourErrors)
		return true
	}

	// With -c a stock program complains of wrong data, and exits with 0 all the same.
	if ourErr != nil || !strings.Contains(ourOutput.String(), "every byte received was right") ||
		stockErr != nil || !strings.Contains(stockOutput.String(), " iters in ") || strings.Contains(stockOutput.String(), "invalid data") {
		t.Errorf("softrdma: %v\n%s%s\nstock: %v\n%s", ourErr, &ourOutput, &ourErrors, stockErr, &stockOutput)
	}
	return false
}

// allowRuns lifts the lab's ban on offloads. What it returns restores the ban, and checks that the TAP carried runs.
func allowRuns(t *testing.T, mtu int) (restore func()) {
	limit := func(segments int) *netlink.LinkStatistics {
		link, err := netlink.LinkByName(lab.TAP)
		if err == nil {
			err = netlink.LinkSetGSOMaxSegs(link, segments)
		}
		if err != nil {
			t.Fatal(err)
		}
		return link.Attrs().Statistics
	}
	before := limit(1024)
	return func() {
		after := limit(1)
		if mean := (after.RxBytes - before.RxBytes) / max(after.RxPackets-before.RxPackets, 1); mean <= uint64(mtu+wire.MaxOverhead) {
			testenv.Missing(t, "the offloads of Linux 6.2: the TAP's frames had %d bytes on average, so they were not runs", mean)
		}
	}
}

// allAcknowledged reports whether, each way, the furthest request in a capture ends a message and drew an ACK.
func allAcknowledged(t *testing.T, path string) bool {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	records, err := capture.NewReader(file)
	furthest, acked := map[netip.Addr]wire.BTH{}, map[netip.Addr]bool{}
	for err == nil {
		var record *capture.Record
		if record, err = records.Next(); err != nil {
			break
		}
		p, notRoCE := record.Packet()
		if notRoCE != nil {
			continue
		}
		if last, seen := furthest[p.Src]; p.Opcode.Has(wire.IsRequest) && (!seen || p.PSN.Sub(last.PSN) > 0) {
			furthest[p.Src], acked[p.Src] = p.BTH, false
		} else if last = furthest[p.Dst]; p.Opcode == wire.RCAck && p.AETH.Syndrome.IsAck() && p.PSN == last.PSN {
			acked[p.Dst] = last.Opcode.Has(wire.IsLast)
		}
	}
	return errors.Is(err, io.EOF) && slices.Equal(slices.Collect(maps.Values(acked)), []bool{true, true})
}

func TestOnlyAStallWithEverythingAcknowledgedIsForgiven(t *testing.T) {
	for name, want := range map[string]bool{"rc-send": true, "rc-no-response": false, "rc-mtu-mismatch": false} {
		if got := allAcknowledged(t, rxeCaptures+name+".pcap"); got != want {
			t.Errorf("%s: all acknowledged: %v, want %v", name, got, want)
		}
	}
}

// awaitLine reads until a line starts with the prefix, and reports whether one did.
func awaitLine(r io.Reader, prefix string) bool {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), prefix) {
			return true
		}
	}
	return false
}

// captureGuestPort records the frames that really reach the guest and leave it.
func captureGuestPort(t *testing.T) (stop func() (path string)) {
	path := filepath.Join(t.TempDir(), "guest.pcapng")
	dumpcap := exec.CommandContext(t.Context(), "dumpcap", "-q", "-i", lab.GuestPort, "-B", "64", "-f", "not tcp", "-w", path)
	stderr, err := dumpcap.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := dumpcap.Start(); err != nil {
		t.Fatal(err)
	}
	var said bytes.Buffer
	if !awaitLine(io.TeeReader(stderr, &said), "File:") {
		t.Fatalf("dumpcap: %v\n%s", dumpcap.Wait(), &said)
	}
	return func() string {
		// The kernel hands over packets in blocks, and dumpcap leaves the last one unread.
		time.Sleep(time.Second)
		_ = dumpcap.Process.Signal(os.Interrupt)
		_, _ = io.Copy(&said, stderr)
		if err := dumpcap.Wait(); err != nil {
			t.Fatalf("dumpcap: %v\n%s", err, &said)
		}
		return path
	}
}

// checkWithTshark wants no fault in any frame that the guest was sent, ARP and neighbour discovery
// included, and each exchange's opcodes from its address.
func checkWithTshark(t *testing.T, path string, ran []rxeExchange) {
	const warning = 0x600000 // the severity
	out, err := exec.CommandContext(t.Context(), "tshark", "-n", "-r", path, "-Y", "eth.src != "+lab.GuestMAC,
		"-o", "ip.check_checksum:TRUE", "-o", "udp.ignore_ipv6_zero_checksum:TRUE", // RoCEv2 sends zero, as rxe does
		"-T", "fields", "-e", "frame.number", "-e", "ip.src", "-e", "ipv6.src",
		"-e", "udp.dstport", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed", "-e", "_ws.expert.severity", "-e", "_ws.expert.message").Output()
	if err != nil {
		t.Fatalf("tshark: %v", err)
	}
	seen := map[string]int{}
	for line := range strings.Lines(string(out)) {
		f := strings.Split(line, "\t")
		source, port, opcode, malformed := f[1]+f[2], f[3], f[4], f[5]
		serious := slices.ContainsFunc(strings.Split(f[6], ","), func(text string) bool {
			severity, _ := strconv.Atoi(text)
			return severity >= warning
		})
		if malformed != "" || serious || port == "4791" && opcode == "" {
			t.Fatalf("tshark finds fault with frame %s", line)
		}
		seen[source+" "+opcode]++
	}
	opcodes := map[string][]int{
		"rc": {0x00, 0x01, 0x02, 0x11}, // SEND first, middle and last, and ACK
		"uc": {0x20, 0x21, 0x22},
		"ud": {0x64}, // SEND only
	}
	for _, x := range ran {
		for _, opcode := range opcodes[x.transport] {
			if seen[fmt.Sprint(x.addr(), " ", opcode)] == 0 {
				t.Fatalf("tshark saw no opcode %#x from %s, only %v", opcode, x.addr(), seen)
			}
		}
	}
	t.Logf("tshark decoded %d frames sent to the guest", bytes.Count(out, []byte("\n")))
}
