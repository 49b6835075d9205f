package udp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// patience bounds every wait for something that must happen.
const patience = 20 * time.Second

var ip = netip.MustParseAddr

func on(addrs ...string) (config Config) {
	for _, addr := range addrs {
		config.Addrs = append(config.Addrs, ip(addr))
	}
	return config
}

// apart returns a configuration for a test outside a namespace. The default
// addresses would bring it late packets for the devices of other tests.
func apart(noOffload bool) Config {
	config := Config{NoOffload: noOffload}
	if runtime.GOOS == "linux" {
		config.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 1 + rand.N[byte](254), rand.N[byte](255), rand.N[byte](255)})}
	}
	return config
}

func mustOpen(t testing.TB, config Config) *Link { return mustOpenWith(t, config, openNative) }

func mustOpenWith(t testing.TB, config Config, bind opener) *Link {
	t.Helper()
	link, err := open(config, bind)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { link.Close() })
	return link
}

func addrOf(link *Link) netip.Addr { return link.Info().Addrs[0] }

// packet returns a SEND of n bytes. Its ID is one that the kernel will not choose.
func packet(src, dst netip.Addr, psn, n int) *wire.Packet {
	p := &wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 64, ID: 0x1234, SrcPort: wire.Port}, Payload: make([]byte, n)}
	p.Opcode, p.PSN = wire.RCSendOnly, wire.PSN(psn)
	for i := range p.Payload {
		p.Payload[i] = byte(psn + i)
	}
	return p
}

// batch returns one sealed packet for each size.
func batch(src, dst netip.Addr, sizes ...int) (packets [][]byte) {
	for psn, n := range sizes {
		packets = append(packets, packet(src, dst, psn, n).Append(nil))
	}
	return packets
}

// mixedSizes has runs that end at the limits of packets and bytes, at a shorter
// packet and at a longer one, and runs of packets that are shorter than IP headers.
var mixedSizes = slices.Concat(
	slices.Repeat([]int{4096}, 17), []int{1, 1024, 1024, 2048, 0, 4096}, slices.Repeat([]int{0}, 70), slices.Repeat([]int{256}, 5), []int{255, 7})

func mustSend(t testing.TB, link *Link, packets [][]byte) {
	t.Helper()
	if err := link.Send(packets); err != nil {
		t.Fatal(err)
	}
}

// collect receives n packets, at most step at a time. It scribbles on each
// after copying it, as a caller may, which shows packets that overlap.
func collect(t testing.TB, link *Link, n, step int) (got [][]byte) {
	t.Helper()
	arrived := make([][]byte, step)
	for deadline := time.Now().Add(patience); len(got) < n; {
		if link.Wait(patience); time.Now().After(deadline) {
			t.Fatalf("%d of %d packets arrived", len(got), n)
		}
		count, err := link.Receive(arrived[:min(step, n-len(got))])
		if err != nil {
			t.Fatal(err)
		}
		for _, b := range arrived[:count] {
			got = append(got, slices.Clone(b))
			clear(b[:cap(b)])
		}
	}
	return got
}

// checkSame wants got to pass the check and to be sent, but for what sockets change or hide.
func checkSame(t testing.TB, got, sent [][]byte, check func([]byte) bool) {
	t.Helper()
	for i := range sent {
		var g, s wire.Packet
		if err := errors.Join(g.Decode(got[i]), s.Decode(sent[i])); err != nil || !check(got[i]) {
			t.Fatalf("packet %d is damaged (%v): %.80x", i, err, got[i])
		}
		g.ID, g.FlowLabel, g.UDPChecksum = s.ID, s.FlowLabel, s.UDPChecksum
		if g.IP != s.IP || g.Headers != s.Headers || !bytes.Equal(g.Payload, s.Payload) {
			t.Fatalf("packet %d is %+v %v, want %+v %v", i, g.IP, &g, s.IP, &s)
		}
	}
}

func expect(t testing.TB, link *Link, sent [][]byte) {
	t.Helper()
	checkSame(t, collect(t, link, len(sent), 64), sent, wire.RecoverID)
}

// checkError wants err to wrap cause, if that is given, and to hold the words.
func checkError(t testing.TB, err, cause error, words string) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one that wraps %v and says %q", err, cause, words)
	}
}
