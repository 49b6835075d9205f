package tap

import (
	"net/netip"
	"syscall"
	"testing"
	"time"
)

var group4, group6 = ip("239.1.2.3"), ip("ff0e::1:2")

func TestMembershipInEachVersion(t *testing.T) {
	const (
		igmp3, direct4 = "01:00:5e:00:00:16 224.0.0.22 ", "01:00:5e:01:02:03 239.1.2.3 "
		mld2, direct6  = "33:33:00:00:00:16 ff02::16 ", "33:33:00:01:00:02 ff0e::1:2 "
	)
	everyone := netip.IPv4Unspecified()
	for name, c := range map[string]struct {
		group         netip.Addr
		query         []byte
		answer, leave []string
	}{
		"IGMPv3":           {group4, igmpQueryFrame(10, everyone, 4), []string{igmp3 + "record2 239.1.2.3"}, []string{igmp3 + "record3 239.1.2.3"}},
		"IGMPv3, specific": {group4, igmpQueryFrame(10, group4, 4), []string{igmp3 + "record2 239.1.2.3"}, []string{igmp3 + "record3 239.1.2.3"}},
		"IGMPv3, another":  {group4, igmpQueryFrame(10, group4.Next(), 4), nil, []string{igmp3 + "record3 239.1.2.3"}},
		"IGMPv2":           {group4, igmpQueryFrame(10, everyone, 0), []string{direct4 + "igmp0x16 239.1.2.3"}, []string{"01:00:5e:00:00:02 224.0.0.2 igmp0x17 239.1.2.3"}},
		"IGMPv1":           {group4, igmpQueryFrame(0, everyone, 0), []string{direct4 + "igmp0x12 239.1.2.3"}, nil},
		"MLDv2":            {group6, mldQueryFrame(2), []string{mld2 + "record2 ff0e::1:2"}, []string{mld2 + "record3 ff0e::1:2"}},
		"MLDv1":            {group6, mldQueryFrame(1), []string{direct6 + "report ff0e::1:2"}, []string{"33:33:00:00:00:02 ff02::2 done ff0e::1:2"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, Config{})
			joining, src := igmp3+"record4 239.1.2.3", peer4
			if c.group.Is6() {
				joining, src = mld2+"record4 ff0e::1:2", peer6
			}
			data := roceFrame(groupMAC(c.group), roce(src, c.group, 1, 0))
			b.mustJoin(c.group)
			b.mustJoin(c.group)
			b.pass(time.Minute)
			b.expect(joining, joining)

			for range 100 { // however often it is asked, it answers once
				b.receive(c.query)
			}
			b.pass(longestAnswer)
			b.expect(c.answer...)
			if b.receive(data) == nil {
				t.Error("a member got nothing")
			}

			b.leave(c.group)
			b.leave(c.group)
			b.pass(oldQuerierLife)
			b.expect(c.leave...)
			if b.receive(data) != nil {
				t.Error("a packet arrived after leaving")
			}
			b.mustJoin(c.group)
			b.expect(joining) // the old querier is forgotten
		})
	}
}

func (b *bench) mustJoin(group netip.Addr) {
	b.t.Helper()
	if err := b.join(group); err != nil {
		b.t.Fatal(err)
	}
}

func TestLeavingKeepsTheSolicitedNodeGroup(t *testing.T) {
	b := newBench(t, Config{})
	b.start()
	b.sent = nil
	b.mustJoin(solicitedNode(own6))
	b.leave(solicitedNode(own6))
	b.expect()
}

func TestJoinLimits(t *testing.T) {
	b := newBench(t, Config{})
	checkError(t, b.join(peer4), nil, "224.0.0.0/4")
	group := group4
	for range maxGroups {
		b.mustJoin(group)
		group = group.Next()
	}
	checkError(t, b.join(group), syscall.ENOBUFS, "1024 groups")
	b.leave(group4)
	b.mustJoin(group)
}
