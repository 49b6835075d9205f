package profile

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// rxeListing returns what ibv_devinfo -v printed on Linux 6.12's rxe.
func rxeListing(t testing.TB) string {
	text, err := os.ReadFile("testdata/rxe.txt")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t *testing.T, text string) (*Profile, string) {
	t.Helper()
	p, report, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p, strings.Join(report, "\n")
}

func TestTheRealRxeIsItsProfile(t *testing.T) {
	p, report := parse(t, rxeListing(t))
	for f := range figureCount {
		if want := Named("rxe"); p.Get(f) != want.Get(f) && f != Width && f != Speed && f != PortMTU { // which follow the interface
			t.Errorf("rxe has %v %s, and the profile %s", f, p.text(f), want.text(f))
		}
	}
	if !strings.Contains(report, "on top of the profile rxe") || !strings.Contains(report, "max_qp 262144") {
		t.Errorf("the report is:\n%s", report)
	}
}

// madeUp has the form of a ConnectX's listing, with figures that no profile has.
const madeUp = `hca_id:	mlx5_bond_2
	fw_ver:				22.39.1002
	vendor_id:			0x02c9
	vendor_part_id:			4125
	max_qp:				1000
	max_qp_wr:			8192
	device_cap_flags:		0x00002000
					SRQ_RESIZE
	max_sge:			20
	atomic_cap:			ATOMIC_NONE (0)
	max_srq:			0
	general_odp_caps:
	rc_odp_caps:
					NO SUPPORT
	completion_timestamp_mask not supported
	device_cap_flags_ex:		0x3000005000002000
	max_sge:			1
		port:	1
			state:			PORT_ACTIVE (4)
			link_layer:		Ethernet
			active_mtu:		1024 (3)
			active_width:		2X (16)
			active_speed:		50.0 Gbps (64)
			GID[  0]:		fe80:0000:0000:0000:0000:0000:0000:0001, RoCE v1
			GID[  1]:		fe80::1, RoCE v2
			GID[  4]:		0000:0000:0000:0000:0000:ffff:c612:0001, RoCE v1
			GID[  5]:		::ffff:198.18.0.1, RoCE v2
`

func TestAListingLiesOnTopOfItsVendorsProfile(t *testing.T) {
	p, report := parse(t, madeUp)
	for f, want := range map[Figure]uint64{
		Part: 4125, QPs: 1000, QueueDepth: 8192, Spans: 20, SRQResize: yes, Atomics: no, SRQs: 0, OnDemand: no, Timestamps: no, IPv4GID: 5,
		PortMTU: 1024, Flush: no, Inline: 988, SQD: no, DestroyPurges: yes,
	} {
		if p.Get(f) != want {
			t.Errorf("%v is %d, want %d", f, p.Get(f), want)
		}
	}
	if p.DeviceName(0) != "mlx5_bond_2" || p.Firmware() != "22.39.1002" || p.Rate() != "100 Gb/sec (2X HDR)" {
		t.Errorf("the device is %s, %s, %s", p.DeviceName(0), p.Firmware(), p.Rate())
	}
	for _, want := range []string{"on top of the profile connectx", "max_qp_wr 8192", "atomics no"} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is missing from:\n%s", want, report)
		}
	}
}

func TestAListingMayBePastedInAnyWay(t *testing.T) {
	prefix := func(with string) func(string) string {
		return func(s string) string { return regexp.MustCompile(`(?m)^`).ReplaceAllLiteralString(s, with) }
	}
	for name, paste := range map[string]func(string) string{
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"double spacing":  strings.NewReplacer("\n", "\n\n").Replace,
		"no-break spaces": strings.NewReplacer("\t", "\u00a0\u200b", " ", "\u00a0").Replace,
		"Markdown":        strings.NewReplacer("_", `\_`, "[", `\[`).Replace,
		"JSON":            strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace,
		"colours":         strings.NewReplacer("max_", "\x1b[01;31m\x1b[Kmax_\x1b[m").Replace,
		"wrapped":         strings.NewReplacer(":\t\t", ":\n").Replace,
		"one line":        func(s string) string { return strings.Join(strings.Fields(s), " ") },
		"prompt":          func(s string) string { return "\ufeff```\nroot@node1:~# ibv_devinfo -v\n" + s + "root@node1:~#```" },
		"other devices": func(s string) string {
			return "hca_id: ib0\n max_qp: 5\n link_layer: InfiniBand\n" + s + "hca_id: z\n max_cq: 9\n"
		},
		"other ports": func(s string) string {
			const down = "port: 9\n state: PORT_DOWN (1)\n active_mtu: 256 (1)\n link_layer: Ethernet\n GID[0]: ::ffff:198.18.0.9, RoCE v2\n"
			return strings.Replace(s, "\tport:", down+"port:", 1) + down
		},
		"a short listing first": func(s string) string { return "hca_id: z\n state: PORT_ACTIVE (4)\n link_layer: Ethernet\n" + s },
		"hidden addresses":      strings.NewReplacer("198.18.0.", "<my net>.", "c612:", "xxxx:", "fe80::", "fe80::xx").Replace,
		"HTML":                  strings.NewReplacer("\t", "&nbsp;", "\n", "<br>\n").Replace,
		"quoted":                prefix("> "),
		"pdsh":                  prefix("node1: "),
		"CI log":                prefix("2026-01-02T03:04:05.678Z "),
	} {
		for _, clean := range []string{madeUp, rxeListing(t)} {
			want, _ := parse(t, clean)
			if got, report := parse(t, paste(clean)); *got != *want {
				t.Errorf("%s: %s reads differently:\n%s", name, want.device, report)
			}
		}
	}
}

func TestAddedLinesCountWhereverTheyStand(t *testing.T) {
	const other = "hca_id: ib0\n max_qp: 5\n max_cq: 9\n link_layer: InfiniBand\n"
	p, report := parse(t, "memlock: no\n"+other+madeUp+other+"max_inline_data: 220\ndestroy_purge: no\nmax_inline: 3\n")
	if p.Has(Memlock) || p.Get(Inline) != 220 || p.Get(CQs) == 9 {
		t.Errorf("memlock is %s, max_inline_data %d and max_cq %d", p.text(Memlock), p.Get(Inline), p.Get(CQs))
	}
	for _, want := range []string{"there is no figure destroy_purge; did you mean destroy_purges?", "no figure max_inline", "has 3 ports"} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is missing from:\n%s", want, report)
		}
	}
}

func TestAMisspeltKeyIsReported(t *testing.T) {
	for typed, meant := range map[string]string{
		"max_inlin_data": "max_inline_data", "ack_intervall": "ack_interval", "max_qp_wrr": "max_qp_wr", "memlok": "memlock",
	} {
		if _, report := parse(t, madeUp+typed+": 3\n"); !strings.Contains(report, "no figure "+typed+"; did you mean "+meant+"?") {
			t.Errorf("%s is not corrected to %s in:\n%s", typed, meant, report)
		}
	}
}

func TestNoKeyOfIbvDevinfoIsTakenForAMistake(t *testing.T) {
	// The keys that rdma-core 44 and 65 print only for other devices than rxe.
	const others = `max_fmr max_map_per_fmr max_cq_count max_cq_period max_comp_cntr comp_cntr_caps max_num_tags max_ops
		max_rndv_hdr_size flags hca_core_clock board_id effective_speed qp_rate_limit_min qp_rate_limit_max supported_qp `
	text := rxeListing(t) + strings.Join(strings.Fields(others), ": 1\n") + ": 1\n"
	if _, report := parse(t, text); strings.Contains(report, "ignored") {
		t.Error(report)
	}
}

func TestGIDLayouts(t *testing.T) {
	const local, ipv4 = "fe80:0000:0000:0000:0000:0000:0000:0001", "0000:0000:0000:0000:0000:ffff:c612:0001"
	for _, c := range []struct {
		gids      []string
		index, v1 uint64
	}{
		{[]string{local, local, ipv4, ipv4}, 3, yes},
		{[]string{local, ipv4}, 1, no},
		{[]string{"::ffff:198.18.0.1, RoCE v2"}, 0, no},
		{[]string{local + ", RoCE v1", "fe80::1, RoCE v2", ipv4[:35] + "\n0001, RoCE v1", "::ffff:198.18.0.1, RoCE v2"}, 3, yes},
	} {
		text := "vendor_id: 0x14e4\n"
		for i, gid := range c.gids {
			text += fmt.Sprintf("GID[%3d]: %s\n", i, gid)
		}
		if p, _ := parse(t, text); p.Get(IPv4GID) != c.index || p.Get(RoCEv1GIDs) != c.v1 {
			t.Errorf("%sgives the index %d and roce_v1_gids %s", text, p.Get(IPv4GID), p.text(RoCEv1GIDs))
		}
	}
}

func TestAnUnknownVendorGetsTheClosestProfile(t *testing.T) {
	for text, want := range map[string]string{
		"hca_id: qedr0\nvendor_id: 0x1077\nmax_sge: 4\nmax_pd: 65536\n": "profile bnxt",
		"gid_tbl_len: 4\nGID[0]: fe80::1, RoCE v2\n":                    "shows no IPv4 GID",
		"hca_id: irdma1\nmax_sge: 30\n":                                 "profile e810",
		"hca_id: rxe0\nvendor_id: 0x0000\n":                             "run ibv_devinfo with -v",
	} {
		if _, report := parse(t, text); !strings.Contains(report, want) {
			t.Errorf("%q is missing from:\n%s", want, report)
		}
	}
}

func TestABadListingNamesItsFault(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "ibv_devinfo -v",
		"No IB devices found\n":               "ibv_devinfo -v",
		"hca_id: a\n\nmax_qp_wr: 32,768\n":    `line 3: max_qp_wr is "32,768"`,
		"max_qp_wr: 32 768\n":                 `max_qp_wr is "32 768"`,
		"max_qp: 0\n":                         "at least 1",
		"max_qp:\nmax_cq: 5\n":                "line 1: max_qp",
		"max_qp: -1\n":                        "whole number",
		"active_mtu: 1500\n":                  "256, 512, 1024",
		"uc: 7\n":                             "yes or no",
		"hca_id: ../../etc\nmax_qp: 5\n":      "not the name of a device",
		"GID[999]: ::ffff:198.18.0.1\n":       "at most 200",
		"atomic_cap: perhaps\n":               "ATOMIC_NONE",
		strings.Repeat("max_qp: 5\n", 200000): "more than",
	} {
		if _, _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", text, err, want)
		}
	}
}

// FuzzParse holds every profile that Parse or Select accepts to what a device needs of it.
func FuzzParse(f *testing.F) {
	f.Add(madeUp)
	f.Add("e810,roce_v1_gids=yes,ipv4_gid_index=0,active_mtu=256")
	f.Add(rxeListing(f))
	f.Add("ipv4_gid_index: 0 roce_v1_gids: yes ack_interval: 1 active_speed: 25 active_width: 12X gid_tbl_len: 1")
	addrs := []netip.Addr{netip.MustParseAddr("fe80::1"), netip.MustParseAddr("198.18.0.1")}
	f.Fuzz(func(t *testing.T, text string) {
		p, report, err := Parse(text)
		if err != nil {
			if p, _ = Select(text); p == nil {
				return
			}
		}
		for f := range figureCount {
			if p.Get(f) < definitions[f].low || p.Get(f) > f.top() {
				t.Errorf("%v is %d", f, p.Get(f))
			}
		}
		if gid := p.GIDs(addrs)[p.Int(IPv4GID)]; gid.Addr != addrs[1] || gid.V1 {
			t.Errorf("the GID at the IPv4 index is %+v", gid)
		}
		if said := strings.Join(report, "") + p.DeviceName(1) + p.Firmware() + p.Rate(); strings.ContainsAny(said, "\x1b\n") || strings.HasPrefix(p.Rate(), "0") {
			t.Errorf("the profile says %q", said)
		}
		config := roce.Config{Link: wire.LinkInfo{Addrs: addrs, MTU: 1500}, Random: func() uint64 { return 4 }}
		m := p.Transport()
		if m.AckInterval < 1 || m.QPs > roce.MaxQPs || max(m.ReadDepth, m.PeerReadDepth) > roce.MaxReadDepth || m.MessageSize > roce.MaxMessage {
			t.Errorf("the transport cannot be %+v", m)
		}
		inside.Of(&config).Model = m
		if _, err := roce.NewDevice(config); err != nil {
			t.Error(err)
		}
	})
}
