package udp

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

func TestOffloadsAndDriversMix(t *testing.T) {
	testenv.Programs(t, "ip")
	if !testenv.InNamespace(t) {
		return
	}
	run(t, "ip address add fd00::1/128 dev lo nodad")
	kinds := []struct {
		name      string
		bind      opener
		noOffload bool
	}{{"offload", openNative, false}, {"plain", openNative, true}, {"portable", openPortable, true}}
	for _, from := range kinds {
		for _, to := range kinds {
			t.Run(from.name+" to "+to.name, func(t *testing.T) {
				a := mustOpenWith(t, Config{Addrs: on("127.0.0.1", "::1").Addrs, NoOffload: from.noOffload}, from.bind)
				b := mustOpenWith(t, Config{Addrs: on("127.0.0.2", "fd00::1").Addrs, NoOffload: to.noOffload}, to.bind)
				for i, src := range a.Info().Addrs {
					sent := batch(src, b.Info().Addrs[i], mixedSizes...)
					mustSend(t, a, sent)
					expect(t, b, sent)
				}
			})
		}
	}
}

func TestDefaultAddressAndPortInUse(t *testing.T) {
	testenv.Programs(t, "ip")
	if !testenv.InNamespace(t) {
		return
	}
	first, second, third := mustOpen(t, Config{}), mustOpenWith(t, Config{}, openPortable), mustOpen(t, Config{})
	second.Close()
	again := mustOpen(t, Config{})
	if got := fmt.Sprint(addrOf(first), addrOf(second), addrOf(third), addrOf(again)); got != "127.0.0.1 127.0.0.2 127.0.0.3 127.0.0.2" {
		t.Errorf("the links got %s", got)
	}
	for _, bind := range []opener{openNative, openPortable} {
		_, err := open(on("127.0.0.9", "127.0.0.3"), bind)
		checkError(t, err, syscall.EADDRINUSE, "port 4791 is in use on 127.0.0.3")
	}
	for _, link := range []*Link{first, third, again, mustOpen(t, on("127.0.0.9"))} {
		link.Close()
	}

	everywhere, err := net.ListenUDP("udp4", &net.UDPAddr{Port: wire.Port}) // as rdma_rxe does
	if err != nil {
		t.Fatal(err)
	}
	defer everywhere.Close()
	_, err = Open(Config{})
	checkError(t, err, syscall.EADDRINUSE, "rdma_rxe")

	run(t, "ip link set lo down")
	_, err = Open(Config{})
	checkError(t, err, nil, "ip link set lo up")
}

func TestMulticastWithOnlyLoopback(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	group := ip("239.1.2.3")
	sender, member, leaver := mustOpen(t, Config{}), mustOpen(t, Config{}), mustOpen(t, Config{})
	for _, link := range []*Link{sender, member, member, leaver} {
		if err := link.Join(group); err != nil {
			t.Fatal(err)
		}
	}
	sent := batch(addrOf(sender), group, 1024, 1024, 1024, 3)
	mustSend(t, sender, sent)
	expect(t, member, sent)
	expect(t, leaver, sent)
	if err := leaver.Leave(group); err != nil {
		t.Fatal(err)
	}
	mustSend(t, sender, sent)
	expect(t, member, sent)

	// Groups are read first, so an echo or a duplicate would come before this.
	for _, link := range []*Link{sender, member, leaver} {
		last := batch(addrOf(sender), addrOf(link), 9)
		mustSend(t, sender, last)
		expect(t, link, last)
	}

	for range maxGroups {
		if group = group.Next(); leaver.Join(group) != nil {
			t.Fatal(leaver.Join(group))
		}
	}
	checkError(t, leaver.Join(group.Next()), syscall.ENOBUFS, "1024 groups")
}

// An ICMP error fails the socket's next send, whoever that is for.
func TestDeadPeerCostsOthersNothing(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	link, peer, dead := mustOpen(t, Config{}), mustOpen(t, Config{}), ip("127.0.0.99")
	own := addrOf(link)
	for _, full := range []bool{false, true} {
		if full { // the error queue shares the receive buffer
			setBuffer(t, link, 0)
			mustSend(t, peer, batch(addrOf(peer), own, slices.Repeat([]int{0, 4}, 20)...))
		}
		live := batch(own, addrOf(peer), 10, 10, 10)
		for _, packets := range [][][]byte{batch(own, dead, 10), {live[0], batch(own, dead, 10)[0], live[1]}, live[2:]} {
			if err := link.Send(packets); err != nil {
				checkError(t, err, syscall.ECONNREFUSED, "cannot reach 127.0.0.99: nothing listens")
			}
		}
		expect(t, peer, live)
		if !full {
			err := link.Send(batch(own, dead, 10))
			if err == nil {
				err = awaitError(t, link)
			}
			checkError(t, err, syscall.ECONNREFUSED, "cannot reach 127.0.0.99: nothing listens")
		}
	}
}

// setBuffer gives a link the receive buffer that it would get with the given net.core.rmem_max.
func setBuffer(t testing.TB, link *Link, rmemMax int) {
	t.Helper()
	d := link.driver.(*sockets)
	if err := unix.SetsockoptInt(d.unicast[0].fd, unix.SOL_SOCKET, unix.SO_RCVBUF, rmemMax); err != nil {
		t.Fatal(err)
	}
	link.info.Window = window(d.buffer())
}

// The window is kept full while the receiver reads a little at a time, which
// is when the kernel is latest in taking back its charge.
func TestWindowFitsTheBuffer(t *testing.T) {
	const stockLimit = 212992
	sizes := []int{0, 64, 256, 512, 1024, 2048, 4096}
	for n := 100; n < 4096; n += 100 { // the charge doubles somewhere below each power of two
		sizes = append(sizes, n)
	}
	for _, offload := range [][2]bool{{false, false}, {true, false}, {true, true}} {
		from, to := mustOpen(t, apart(!offload[0])), mustOpen(t, apart(!offload[1]))
		setBuffer(t, to, stockLimit)
		for _, size := range sizes {
			n := to.Info().Window / (size + wire.PacketCost)
			sent := batch(addrOf(from), addrOf(to), slices.Repeat([]int{size}, n)...)
			mustSend(t, from, sent)
			for i := 0; i < n; i += 2 {
				collect(t, to, 2, 2)
				mustSend(t, from, sent[:2])
			}
			collect(t, to, n, 64)
		}
	}
}

func TestNeedsNoPrivilege(t *testing.T) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	if !testenv.InNamespace(t) {
		return
	}
	path := filepath.Join(testenv.PublicDir(t), "udp.test")
	if err := os.WriteFile(path, self, 0o755); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(path, "-test.run=^(TestPacketsComeBackWhole|TestMulticastWithOnlyLoopback)$")
	if out, err := testenv.Unprivileged(t, cmd).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
