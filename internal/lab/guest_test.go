package lab_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/lab"
)

func TestGuest(t *testing.T) {
	shared := filepath.Join(t.TempDir(), "a folder, shared")
	if err := os.Mkdir(shared, 0o755); err != nil {
		t.Fatal(err)
	}
	log := filepath.Join(t.TempDir(), "console.log")
	config := lab.Config{Share: []string{shared}, Modules: []string{"veth"}, KernelArgs: []string{"quiet"}, ConsoleLog: log}
	l := labtest.Start(t, config, "ibv_devinfo", "nft", "bash")
	if l == nil {
		return
	}
	t.Run("device", func(t *testing.T) { testDevice(t, l) })
	t.Run("streams", func(t *testing.T) { testStreams(t, l) })
	t.Run("endings", func(t *testing.T) { testEndings(t, l) })
	t.Run("files", func(t *testing.T) { testFiles(t, l, shared) })
	t.Run("loss", func(t *testing.T) { testLoss(t, l) })
	t.Run("second lab", func(t *testing.T) {
		if _, err := lab.Start(t.Context(), lab.Config{}); err == nil || !strings.Contains(err.Error(), "namespace of its own") {
			t.Errorf("starting beside interfaces that are up: %v", err)
		}
	})
	t.Run("warnings", func(t *testing.T) {
		if got := l.Warnings(); len(got) > 0 || !strings.Contains(shell(t, l, "cat /proc/cmdline"), " quiet") {
			t.Errorf("a healthy guest reports %q, or lacks its argument", got)
		}
		const report = "WARNING: CPU: 0 PID: 1 at made/up.c:1\n---[ end trace 0 ]---"
		for line := range strings.Lines(report) {
			shell(t, l, "echo '<4>"+strings.TrimSpace(line)+"' >/dev/kmsg")
		}
		for end := time.Now().Add(time.Minute); len(l.Warnings()) == 0 && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		logged, _ := os.ReadFile(log)
		if got := l.Warnings(); len(got) != 1 || got[0] != report || !bytes.Contains(logged, []byte("made/up.c")) {
			t.Errorf("the reports are %q, and the log is %q", got, logged)
		}
	})
	t.Run("crash", func(t *testing.T) { testCrash(t, l) })
}

func shell(t *testing.T, l *lab.Lab, script string) string {
	t.Helper()
	out, err := l.Shell(t.Context(), script).Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return string(out)
}

func testDevice(t *testing.T, l *lab.Lab) {
	out := shell(t, l, "uname -r; ibv_devinfo -v; ls /sys/module; cat /proc/sys/net/core/default_qdisc")
	for _, want := range []string{
		l.KernelVersion() + "\nhca_id:\trxe0",
		"PORT_ACTIVE",
		"active_mtu:\t\t4096",
		fmt.Sprintf("GID[%3d]:\t\t::ffff:%s,", l.GIDIndex(), lab.GuestIP),
		fmt.Sprintf("GID[%3d]:\t\t%s,", l.GIDIndex6(), lab.GuestIP6),
		"\nveth\n",
		"\npfifo_fast\n",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

// testStreams sends more than any buffer holds through several commands at once.
func testStreams(t *testing.T, l *lab.Lab) {
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() {
			data := make([]byte, 600<<10)
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
			var stdout, stderr bytes.Buffer
			cmd := l.Shell(t.Context(), `cat; echo "$NUMBER $PWD" >&2`)
			cmd.Env, cmd.Dir = []string{fmt.Sprint("NUMBER=", i)}, "/usr"
			cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(data), &stdout, &stderr
			if err := cmd.Run(); err != nil || !bytes.Equal(stdout.Bytes(), data) || stderr.String() != fmt.Sprint(i, " /usr\n") {
				t.Errorf("command %d: %v; %d of %d bytes came back, and %q", i, err, stdout.Len(), len(data), &stderr)
			}
		})
	}
	all.Wait()
}

func testEndings(t *testing.T, l *lab.Lab) {
	wantStatus := func(err error, want int) {
		t.Helper()
		if exit, ok := errors.AsType[*lab.ExitError](err); !ok || exit.Status != want {
			t.Errorf("got %v, want exit status %d", err, want)
		}
	}
	// running returns a shell that waits for a child, and never reads its endless input.
	running := func(ctx context.Context) *lab.Cmd {
		cmd := l.Shell(ctx, "sleep 1000 & echo ready; wait")
		cmd.Stdin = rand.NewChaCha8([32]byte{})
		stdout := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
			t.Fatalf("read %q, %v", line, err)
		}
		return cmd
	}

	wantStatus(l.Shell(t.Context(), "exit 7").Run(), 7)

	cmd := running(t.Context())
	if err := cmd.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	wantStatus(cmd.Wait(), 128+int(syscall.SIGTERM))

	ctx, cancel := context.WithCancel(t.Context())
	cmd = running(ctx)
	cancel()
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("after its context ended: %v", err)
	}

	err := l.Command(t.Context(), "no-such-program").Run()
	if _, ok := errors.AsType[*lab.StartError](err); !ok || !strings.Contains(err.Error(), "no-such-program") {
		t.Errorf("a program that does not exist: %v", err)
	}
}

func testFiles(t *testing.T, l *lab.Lab, shared string) {
	outside := filepath.Join(filepath.Dir(shared), "outside")
	if err := os.WriteFile(outside, []byte("from the host"), 0o666); err != nil {
		t.Fatal(err)
	}
	shell(t, l, fmt.Sprintf(`cp %[1]q $TMPDIR/copy && cp $TMPDIR/copy %[2]q && ! rm %[1]q`, outside, shared))
	for _, path := range []string{outside, filepath.Join(shared, "copy")} {
		if text, err := os.ReadFile(path); string(text) != "from the host" {
			t.Errorf("%s holds %q, %v", path, text, err)
		}
	}
}

// testLoss counts datagrams to port 4791 from the guest at a socket, and those to the guest at nftables.
func testLoss(t *testing.T, l *lab.Lab) {
	const roce = 4791
	startLoss := func(loss lab.Loss) {
		if err := l.StartLoss(loss); err != nil {
			t.Fatal(err)
		}
	}
	stopLoss := func() int {
		dropped, err := l.StopLoss()
		if err != nil {
			t.Fatal(err)
		}
		return dropped
	}
	for _, ips := range [][2]string{{lab.HostIP, lab.GuestIP}, {lab.HostIP6, lab.GuestIP6}} {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(ips[0]), Port: roce})
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
		_ = socket.SetReadDeadline(time.Now().Add(time.Minute))

		startLoss(lab.Loss{Percent: 100, First: 3})
		script := fmt.Sprintf("for i in 1 2 3 4; do printf %%4096d $i >/dev/udp/%s/%d; done", ips[0], roce)
		if out, err := l.Command(t.Context(), "bash", "-c", script).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		buf := make([]byte, lab.MTU)
		n, err := socket.Read(buf)
		if first, dropped := strings.TrimSpace(string(buf[:n])), stopLoss(); err != nil || n != 4096 || first != "4" || dropped != 3 {
			t.Errorf("to %s: %d dropped, then came datagram %q of %d bytes, %v", ips[0], dropped, first, n, err)
		}

		startLoss(lab.Loss{Percent: 25})
		for range 400 {
			_, _ = socket.WriteToUDP([]byte("x"), &net.UDPAddr{IP: net.ParseIP(ips[1]), Port: roce})
		}
		if dropped := stopLoss(); dropped < 45 || dropped > 155 { // over six standard deviations
			t.Errorf("to %s: %d of 400 dropped at 25%%", ips[1], dropped)
		}
	}

	startLoss(lab.Loss{Percent: 100})
	const port = 7000
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	brief, cancelBrief := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancelBrief()
	if err := l.AwaitListener(brief, port); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("waiting for a server that has not started: %v", err)
	}
	server := l.Command(ctx, "busybox", "nc", "-l", "-p", strconv.Itoa(port), "-e", "echo", "spared")
	if err := errors.Join(server.Start(), l.AwaitListener(ctx, port)); err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(lab.GuestIP, strconv.Itoa(port)))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if text, err := io.ReadAll(conn); string(text) != "spared\n" {
		t.Errorf("TCP under total loss: %q, %v", text, err)
	}
}

// testCrash ends the guest, with the loss of testLoss still on.
func testCrash(t *testing.T, l *lab.Lab) {
	err := l.Shell(t.Context(), "echo c >/proc/sysrq-trigger; sleep 1000").Run()
	if err == nil || !strings.Contains(err.Error(), "Kernel panic") {
		t.Errorf("a command that crashes the kernel: %v", err)
	}
	if err := l.Command(t.Context(), "true").Run(); err == nil || !strings.Contains(err.Error(), "has stopped") {
		t.Errorf("a command after the crash: %v", err)
	}
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{lab.Bridge, lab.TAP, lab.GuestPort} {
		if _, err := net.InterfaceByName(name); err == nil {
			t.Errorf("%s is left after Close", name)
		}
	}
}
