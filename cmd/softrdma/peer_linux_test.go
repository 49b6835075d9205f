package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/wire"
)

// A peerRun is softrdma peer on a socket in the current folder.
type peerRun struct {
	t      *testing.T
	stop   context.CancelFunc
	status chan int
	mu     sync.Mutex
	output bytes.Buffer
}

func startPeer(t *testing.T, flags string, more ...string) *peerRun {
	ctx, stop := context.WithCancel(t.Context())
	p := &peerRun{t: t, stop: stop, status: make(chan int, 1)}
	go func() { p.status <- execute(ctx, append(strings.Fields("peer --socket cable "+flags), more...), p, p) }()
	p.expect("ready: ")
	return p
}

func (p *peerRun) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// expect waits for the next output that holds want.
func (p *peerRun) expect(want string) {
	p.t.Helper()
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		text := p.output.String()
		at := strings.Index(text, want)
		if at >= 0 {
			p.output.Next(at + len(want))
		}
		p.mu.Unlock()
		if at >= 0 {
			return
		} else if time.Now().After(end) {
			p.t.Fatalf("no %q in:\n%s", want, text)
		}
	}
}

func TestTwoPeersMoveAFile(t *testing.T) {
	t.Chdir(t.TempDir())
	data := bytes.Repeat([]byte{1, 2, 3, 4, 5}, 1000)
	script := "\ufeff# from Windows\r\nwrite 0 5000 0x1000 1 7\r\nread 0 4 0x1001 1\r\nsend hello, device\r\nquit\r\n"
	if err := errors.Join(os.WriteFile("data", data, 0o644), os.WriteFile("script", []byte(script), 0o644)); err != nil {
		t.Fatal(err)
	}
	a := startPeer(t, "--addr 198.18.0.1 --remote 198.18.0.2 --qpn 2 --remote-qpn 010 --psn 0xffffff --rkey 1 --va 0x1000 --length 5000 --dump dump")
	b := startPeer(t, "--addr 198.18.0.2 --remote 198.18.0.1 --qpn 10 --remote-qpn 2 --psn 0xffffff --load data --script script --timeout 2s")
	a.expect("PSN 16777215: WRITE 5000 bytes at 0x1000, immediate 0x7: 0102030405")
	a.expect("PSN 4: READ 4 bytes at 0x1001\n")
	a.expect(`PSN 5: SEND 13 bytes: "hello, device"`)
	b.expect("done: READ 4 bytes at 0x1001: 02030405\n")
	statusB := <-b.status
	a.stop()
	statusA := <-a.status
	if dump, _ := os.ReadFile("dump"); statusA != 0 || statusB != 0 || !bytes.Equal(dump, data) {
		t.Errorf("the statuses are %d and %d, and the dump is %.20x", statusA, statusB, dump)
	}
}

// sendAsADevice returns a function that sends the peer a WRITE, after one change before the ICRC is computed and one after.
func sendAsADevice(t *testing.T) func(before func(*wire.Packet), after func(icrc []byte)) {
	link, err := tap.OpenSocket("cable", tap.Config{Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { link.Close() })
	var mu sync.Mutex
	go func() {
		for err := error(nil); err == nil; link.Wait(wire.Never) {
			mu.Lock()
			_, err = link.Receive(make([][]byte, 8))
			mu.Unlock()
		}
	}()
	return func(before func(*wire.Packet), after func([]byte)) {
		p := wire.Packet{IP: wire.IP{Src: link.Info().Addrs[0], Dst: netip.MustParseAddr("198.18.0.1"), HopLimit: 64}, Payload: []byte("data")}
		p.BTH, p.RETH = wire.BTH{Opcode: wire.RCWriteOnly, PKey: wire.DefaultPKey, DestQP: 17, PSN: 100}, wire.RETH{RKey: 0x1234, Length: 4}
		if before != nil {
			before(&p)
		}
		packet := p.Append(nil)
		if after != nil {
			after(packet[len(packet)-wire.ICRCLen:])
		}
		mu.Lock()
		defer mu.Unlock()
		_ = link.Send([][]byte{packet}) // a packet that does not arrive fails the test
	}
}

func TestPeerExplainsEveryDrop(t *testing.T) {
	t.Chdir(t.TempDir())
	p := startPeer(t, "--addr 198.18.0.1 --remote 198.18.0.2 --psn 100")
	send := sendAsADevice(t)
	for _, c := range []struct {
		before func(*wire.Packet)
		after  func([]byte)
		want   string
	}{
		{before: func(p *wire.Packet) { p.DestQP = 18 }, want: "there is no QP 0x000012: the device expects QP 0x000011"},
		{before: func(p *wire.Packet) { p.PSN = 101 }, want: "with PSN 101 for QP 0x000011 from 198.18.0.2: the QP expects PSN 100"},
		{before: func(p *wire.Packet) { p.PSN = 0 }, want: "expects PSN 100 (0x64), so this earlier PSN makes it a duplicate"},
		{before: func(p *wire.Packet) { p.PKey = 0 }, want: "its P_Key is 0x0000"},
		{before: func(p *wire.Packet) { p.Version = 1 }, want: "version in its BTH is 1"},
		{before: func(p *wire.Packet) { p.Opcode = wire.UCWriteOnly }, want: "is not one of RC"},
		{before: func(p *wire.Packet) { p.Src = p.Src.Next() }, want: "expects packets from 198.18.0.2"},
		{before: func(p *wire.Packet) { p.Opcode, p.Payload = wire.RCAck, nil }, want: "no request waits for an answer"},
		{after: func(icrc []byte) { clear(icrc) }, want: "the ICRC is zero"},
		{after: slices.Reverse[[]byte], want: "the wrong byte order"},
		{want: `PSN 100: WRITE 4 bytes at 0x0: "data"`},
		{before: func(p *wire.Packet) { p.PSN, p.RETH.RKey = 101, 5 }, want: "with key 0x5: no region or window has that key; the QP has failed"},
		{want: "the QP has failed: "},
	} {
		send(c.before, c.after)
		p.expect(c.want)
	}
	p.stop()
	p.expect("messages received: 1; packets dropped: 12\n")
	<-p.status
}

func TestPeerWithoutTheICRC(t *testing.T) {
	t.Chdir(t.TempDir())
	p := startPeer(t, "--addr 198.18.0.1 --remote 198.18.0.2 --psn 100 --no-icrc", "--do", "wait 1", "--do", "reset", "--do", "wait 2", "--do", "quit")
	send := sendAsADevice(t)
	for _, next := range []string{"done: reset", "packets dropped: 0"} {
		send(nil, func(icrc []byte) { clear(icrc) })
		p.expect("PSN 100: WRITE 4 bytes")
		p.expect(next)
	}
	if status := <-p.status; status != 0 {
		t.Errorf("the status is %d", status)
	}
}

func TestPeerRefusesBadUsage(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--remote=":       "--remote needs",
		"--qpn=1":         "reserved",
		"--psn=0x1000000": "not a number from 0 to 0xffffff",
		"--mtu=1500":      "--mtu is a path MTU",
		"--mtu=4096":      "raise --link-mtu to 4180",
		"--length=0":      "the region is empty",
		"--load=absent":   "--load: open absent",
		"--dump=no/such":  "--dump: open no/such",
		"--tap=tap0":      "give one of them",
		"--do=write 0 4":  `the form is "write OFFSET LENGTH ADDRESS RKEY [IMMEDIATE]"`,

		"--remote=198.18.0.1":     "own address",
		"--do=read 1048576 1 0 0": "within the peer's own region",
	} {
		var out bytes.Buffer
		args := append(strings.Fields("peer --socket cable --addr 198.18.0.1 --remote 198.18.0.2"), flags)
		if status := execute(t.Context(), args, io.Discard, &out); status != exitUsage || !strings.Contains(out.String(), want) {
			t.Errorf("%s: status %d, %q; want %q", flags, status, &out, want)
		}
	}
}
