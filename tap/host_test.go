package tap

import (
	"bytes"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/google/gopacket/layers"
)

func TestStartAnnouncesAddresses(t *testing.T) {
	b := newBench(t, Config{VLAN: 7})
	b.start()
	b.expect(
		"ff:ff:ff:ff:ff:ff vlan 7 arp1 198.18.0.2>198.18.0.2",
		"33:33:00:00:00:16 vlan 7 ff02::16 record4 "+solicitedNode(b.linkLocal).String(),
		"33:33:00:00:00:16 vlan 7 ff02::16 record4 ff02::1:ff00:2",
		"33:33:00:00:00:01 vlan 7 ff02::1 advert fd00::2 0x20",
	)
}

func TestAnswers(t *testing.T) {
	damaged := func(frame []byte, at int) []byte {
		frame[at] ^= 1
		return frame
	}
	for name, c := range map[string]struct {
		frame []byte
		want  []string
	}{
		"ARP":                   {arpFrame(arpRequest, peerMAC, peer4, own4), []string{"02:00:00:00:00:01 arp2 198.18.0.2>198.18.0.1"}},
		"ARP probe":             {arpFrame(arpRequest, peerMAC, netip.IPv4Unspecified(), own4), []string{"02:00:00:00:00:01 arp2 198.18.0.2>0.0.0.0"}},
		"ARP for another":       {frame: arpFrame(arpRequest, peerMAC, peer4, own4.Next())},
		"ARP reply":             {frame: arpFrame(arpReply, peerMAC, peer4, own4)},
		"ARP from a group":      {frame: arpFrame(arpRequest, broadcast, peer4, own4)},
		"solicitation":          {solicitFrame(255, peer6, own6), []string{"02:00:00:00:00:01 fd00::1 advert fd00::2 0x60"}},
		"duplicate detection":   {solicitFrame(255, netip.IPv6Unspecified(), own6), []string{"33:33:00:00:00:01 ff02::1 advert fd00::2 0x20"}},
		"routed solicitation":   {frame: solicitFrame(254, peer6, own6)},
		"another's address":     {frame: solicitFrame(255, peer6, own6.Next())},
		"damaged solicitation":  {frame: damaged(solicitFrame(255, peer6, own6), 59)},
		"ping":                  {icmp4Frame(echoRequest4, 0, own4, []byte("odd")), []string{"02:00:00:00:00:01 198.18.0.1 EchoReply"}},
		"ping over IPv6":        {icmp6Frame(echoRequest6, 9, peer6, own6, &layers.ICMPv6Echo{}), []string{"02:00:00:00:00:01 fd00::1 echo"}},
		"broadcast ping":        {frame: icmp4Frame(echoRequest4, 0, ip("198.18.255.255"), nil)},
		"ping from a group":     {frame: icmp6Frame(echoRequest6, 9, allNodes, own6, &layers.ICMPv6Echo{})},
		"ping above the MTU":    {frame: icmp4Frame(echoRequest4, 0, own4, make([]byte, 1473))},
		"ping with bad header":  {frame: damaged(icmp4Frame(echoRequest4, 0, own4, nil), 18)},
		"ping with bad payload": {frame: damaged(icmp4Frame(echoRequest4, 0, own4, nil), 38)},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, Config{})
			if b.receive(c.frame) != nil {
				t.Error("it was taken for RoCE")
			}
			b.expect(c.want...)
		})
	}
}

func TestReceiveFilters(t *testing.T) {
	plain, onVLAN := newBench(t, Config{}), newBench(t, Config{VLAN: 7})
	packet := roce(peer4, own4, 1, 0) // short enough for Ethernet to pad it
	frame := roceFrame(plain.mac, packet)
	changed := func(at int, to ...byte) []byte {
		b := slices.Clone(frame)
		copy(b[at:], to)
		return b
	}
	for name, c := range map[string]struct {
		b     *bench
		frame []byte
		want  []byte
	}{
		"untagged":           {plain, frame, packet},
		"IPv6":               {plain, roceFrame(plain.mac, roce(peer6, own6, 1, 5)), roce(peer6, own6, 1, 5)},
		"priority only":      {plain, tagged(frame, 0x6000), packet},
		"tagged":             {onVLAN, tagged(frame, 0x6007), packet},
		"cut short":          {plain, frame[:50], packet[:36]},
		"unexpected tag":     {plain, tagged(frame, 7), nil},
		"other VLAN":         {onVLAN, tagged(frame, 8), nil},
		"missing tag":        {onVLAN, frame, nil},
		"other MAC":          {plain, roceFrame(otherMAC, packet), nil},
		"other address":      {plain, roceFrame(plain.mac, roce(peer4, own4.Next(), 1, 0)), nil},
		"own frame":          {plain, changed(6, plain.mac[:]...), nil},
		"other port":         {plain, changed(36, 0, 53), nil},
		"later fragment":     {plain, changed(20, 0, 1), nil},
		"mismatched version": {plain, changed(12, 0x86, 0xdd), nil},
	} {
		if got := c.b.receive(c.frame); !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %x, want %x", name, got, c.want)
		}
	}
}

func TestRouting(t *testing.T) {
	b := newBench(t, Config{Gateways: []netip.Addr{ip("fe80::1")}})
	for _, c := range []struct {
		packet []byte
		cause  error
		says   string
	}{
		{roce(own4, ip("198.19.0.1"), 1, 0), syscall.ENETUNREACH, "no gateway"},
		{roce(own4, ip("127.0.0.1"), 1, 0), syscall.ENETUNREACH, "no host"},
		{roce(own4, own4, 1, 0), syscall.EINVAL, "own address"},
		{roce(own4, peer4, 1, 1460), syscall.EMSGSIZE, "MTU"},
	} {
		err := b.send([][]byte{c.packet, roce(own4, ip("239.129.2.3"), 2, 0)})
		checkError(t, err, c.cause, "cannot reach", c.says)
		b.expect("01:00:5e:01:02:03 239.129.2.3 psn 2") // the rest of the batch still goes
	}
	checkError(t, b.send([][]byte{nil}), errNotIP)

	b.mustSend(roce(own6, ip("fd01::9"), 3, 0))
	b.expect("33:33:ff:00:00:01 ff02::1:ff00:1 solicit fe80::1")
	b.receive(advertFrame(flagSolicited, ip("fe80::1"), otherMAC))
	b.expect("02:00:00:00:00:09 fd01::9 psn 3")
}

func (b *bench) mustSend(packets ...[]byte) {
	b.t.Helper()
	if err := b.send(packets); err != nil {
		b.t.Fatal(err)
	}
}

func TestICMPErrorsMustQuoteOurPackets(t *testing.T) {
	b := newBench(t, Config{})
	b.receive(icmp4Frame(unreachable4, 1, own4, roce(own4.Next(), peer4, 1, 0)[:28]))
	b.mustSend()
	b.receive(icmp4Frame(unreachable4, 1, own4, roce(own4, peer4, 1, 0)[:28]))
	checkSendError(t, b.send(nil), peer4, syscall.EHOSTUNREACH, "firewalls")
}

func TestConfigMistakes(t *testing.T) {
	good := prefixes("198.18.0.2/24")
	for says, config := range map[string]Config{
		"needs an address": {},
		"cannot name":      {Addrs: good, Name: "sixteen-letters!"},
		`"tap\x1b" cannot`: {Addrs: good, Name: "tap\x1b"},
		"VLAN 4095":        {Addrs: good, VLAN: 4095},
		"MTU 300":          {Addrs: good, MTU: 300},
		"invalid Prefix":   {Addrs: []netip.Prefix{{}}},
		"127.0.0.1/8":      {Addrs: prefixes("127.0.0.1/8")},
		"224.0.0.1/24":     {Addrs: prefixes("224.0.0.1/24")},
		"given twice":      {Addrs: prefixes("fd00::1/64", "fd00::1/48")},
		"be the gateway":   {Addrs: good, Gateways: []netip.Addr{own4}},
		"none of the":      {Addrs: good, Gateways: []netip.Addr{peer6}},
		"second gateway":   {Addrs: good, Gateways: []netip.Addr{peer4, own4.Next()}},
	} {
		_, err := config.checked()
		checkError(t, err, nil, says)
	}
}
