package conformance

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/tap"
)

// A script holds a QP open in the guest, and connects it anew for each line that it reads.
func TestStaticOnRxe(t *testing.T) {
	testenv.File(t, "/usr/lib/python3/dist-packages/pyverbs", "python3-pyverbs")
	l := labtest.Start(t, lab.Config{}, "/usr/bin/python3")
	if l == nil {
		return
	}
	link, err := tap.Open(tap.Config{Name: lab.TAP, Addrs: []netip.Prefix{netip.MustParsePrefix(lab.DeviceIP + lab.Prefix)}})
	if err != nil {
		t.Fatal(err)
	}
	script, _ := filepath.Abs("../examples/agent/hold_qp.py")
	holder := l.Command(t.Context(), "/usr/bin/python3", "-B", script, lab.GuestIP, lab.DeviceIP)
	input, orders := io.Pipe()
	said, output := io.Pipe()
	defer orders.Close()
	defer said.Close()
	holder.Stdin, holder.Stdout, holder.Stderr = input, output, os.Stderr
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	go func() { output.CloseWithError(holder.Wait()) }()

	qp, lines := StaticQP{Addr: netip.MustParseAddr(lab.GuestIP), Driver: "rxe"}, bufio.NewReader(said)
	release, err := l.Command(t.Context(), "uname", "-r").Output()
	if qp.Kernel = string(release); err != nil {
		t.Fatal(err)
	}
	line := answeringARP(link, lines)
	if _, err := fmt.Sscanf(line, "--qpn %v --psn %v --rkey %v --va %v --length %v --remote-qpn %v --read-depth %v",
		&qp.QPN, &qp.PSN, &qp.Region.Key, &qp.Region.Addr, &qp.Length, &qp.RemoteQPN, &qp.ReadDepth); err != nil {
		t.Fatalf("the script said %q: %v", line, err)
	}
	qp.Reset = func(context.Context) error {
		if _, err := io.WriteString(orders, "\n"); err != nil {
			return err
		}
		_, err := lines.ReadString('\n')
		return err
	}
	target, err := Static(qp, link)
	if err != nil {
		t.Fatal(err)
	}
	defer target.Close()
	noneFail(t, run(t, target, &Options{Warnings: l.Warnings}, Cases()...), 100)
}

// answeringARP reads a line while it serves the link, because rxe connects a QP only once it knows the peer's MAC.
func answeringARP(link *tap.Link, lines *bufio.Reader) (line string) {
	done := make(chan struct{})
	go func() {
		line, _ = lines.ReadString('\n') // the caller shows a line that is cut short
		close(done)
		link.Wake()
	}()
	for !closed(done) {
		link.Wait(callTime)
		_, _ = link.Receive(make([][]byte, 8)) // the run reports a broken link
	}
	return line
}
