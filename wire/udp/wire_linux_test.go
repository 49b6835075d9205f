package udp

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/wire"
)

func TestICRCIsRightOnTheWire(t *testing.T) {
	c := newCable(t)
	if c == nil {
		return
	}
	for _, noOffload := range []bool{false, true} {
		config := on("198.18.0.1", "fd00::1", "fe80::1%near")
		config.NoOffload = noOffload
		link := mustOpen(t, config)
		if info := link.Info(); info.Name != "near" || info.MTU != 9000 || info.MAC.String() != "02:00:00:00:00:01" {
			t.Errorf("info is %+v", info)
		}
		for own, peer := range c.peers {
			sent := batch(own, peer, mixedSizes...)
			for i, header := range [][2]uint8{{0x62, 64}, {0x62, 64}, {0x62, 9}, {0, 9}} { // each change must end a run
				p := packet(own, peer, i, 512)
				p.TrafficClass, p.HopLimit = header[0], header[1]
				sent = append(sent, p.Append(nil))
			}
			mustSend(t, link, sent)
			got := c.sniff(t, len(sent))
			checkSame(t, got, sent, wire.Verify)
			if id := got[14][5]; own.Is4() && (id == 14) == noOffload {
				t.Errorf("with NoOffload %v the 15th packet has ID %d", noOffload, id)
			}
		}
		link.Close()
	}
}

// rxe and adapters choose any ID and source port, and send no UDP checksum.
func TestHearsOtherSenders(t *testing.T) {
	c := newCable(t)
	if c == nil {
		return
	}
	link := mustOpen(t, on("198.18.0.1", "fd00::1", "fe80::1"))
	for own, peer := range c.peers {
		p := packet(peer, own, 1, 1000)
		p.ID, p.SrcPort, p.TrafficClass, p.HopLimit = 0xbeef, 49999, 0x60|wire.ECNCongested, 7
		sent := p.Append(nil)
		damaged := slices.Clone(sent)
		damaged[500] ^= 1
		c.inject(t, sent)
		c.inject(t, damaged)
		got := collect(t, link, 2, 2)
		if !wire.RecoverID(got[0]) || !bytes.Equal(got[0], sent) {
			t.Errorf("got %.60x, want %.60x", got[0], sent)
		}
		if wire.RecoverID(got[1]) {
			t.Error("a damaged packet passed")
		}
	}
}

func TestMulticastOnTheWire(t *testing.T) {
	c := newCable(t)
	if c == nil {
		return
	}
	run(t, "ip address add 198.18.0.3/24 dev near", "ip address add fd00::3/64 dev near nodad")
	sender, member := mustOpen(t, on("198.18.0.1", "fd00::1")), mustOpen(t, on("198.18.0.3", "fd00::3"))
	for i, group := range on("239.1.2.3", "ff0e::1:2").Addrs {
		if err := member.Join(group); err != nil {
			t.Fatal(err)
		}
		sent := batch(sender.Info().Addrs[i], group, 1024, 1024, 5)
		mustSend(t, sender, sent)
		checkSame(t, c.sniff(t, len(sent)), sent, wire.Verify)
		expect(t, member, sent)
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	if newCable(t) == nil {
		return
	}
	run(t, "ip route add prohibit 198.18.9.0/24", "ip route add 198.18.0.2 dev near mtu 1500")
	link := mustOpen(t, on("198.18.0.1", "127.0.0.1", "::1"))
	for _, c := range []struct {
		src, dst string
		cause    error
		says     string
	}{
		{"198.18.0.1", "198.19.0.1", syscall.ENETUNREACH, "no route"},
		{"198.18.0.1", "198.18.9.1", syscall.EACCES, "forbids"},
		{"198.18.0.1", "198.18.0.2", syscall.EMSGSIZE, "MTU"},
		{"127.0.0.1", "198.18.0.2", nil, "reaches only this host"},
		{"::1", "ff0e::1", syscall.ENETUNREACH, "IPv6 multicast"},
	} {
		good := batch(ip(c.src), ip(c.src), 8)
		err := link.Send(append(batch(ip(c.src), ip(c.dst), 2048, 2048), good...))
		checkError(t, err, c.cause, c.says)
		if e, ok := errors.AsType[*wire.SendError](err); !ok || e.Dst != ip(c.dst) {
			t.Errorf("%v is not a SendError for %v", err, c.dst)
		}
		expect(t, link, good)
	}
}

// awaitError reads a link until its Send has something to say.
func awaitError(t testing.TB, link *Link) error {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); link.Wait(10 * time.Millisecond) {
		if _, err := link.Receive(make([][]byte, 1)); err != nil {
			t.Fatal(err)
		}
		if err := link.Send(nil); err != nil {
			return err
		}
	}
	return nil
}

func TestUnreachableNeighbour(t *testing.T) {
	if newCable(t) == nil {
		return
	}
	run(t, "ip ntable change name arp_cache dev near retrans 10")
	link := mustOpen(t, on("198.18.0.1"))
	mustSend(t, link, batch(addrOf(link), ip("198.18.0.9"), 8))
	checkError(t, awaitError(t, link), syscall.EHOSTUNREACH, "cannot reach 198.18.0.9: the host does not answer")
}

func TestSlowInterfaceLosesNothing(t *testing.T) {
	testenv.Programs(t, "tc")
	c := newCable(t)
	if c == nil {
		return
	}
	run(t, "tc qdisc add dev near root tbf rate 20mbit burst 10k limit 10k")
	config := on("198.18.0.1")
	config.NoOffload = true
	link := mustOpen(t, config)
	sent := batch(addrOf(link), c.peers[addrOf(link)], slices.Repeat([]int{1024}, 80)...)
	mustSend(t, link, sent)
	for backlog := &link.driver.(*sockets).backlog; len(backlog.packets) > 0; {
		link.Wait(wire.Never)
		if _, err := link.Receive(nil); err != nil {
			t.Fatal(err)
		}
	}
	checkSame(t, c.sniff(t, len(sent)), sent, wire.Verify)

	run(t, "tc qdisc replace dev near root pfifo limit 0")
	mustSend(t, link, sent)
	checkError(t, awaitError(t, link), syscall.ENOBUFS, "send queue stays full")
}
