package profile

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

func TestTheDefaultIsTheTransportsOwn(t *testing.T) {
	link := wire.LinkInfo{Addrs: []netip.Addr{netip.IPv6Loopback()}, MTU: 1500}
	device, err := roce.NewDevice(roce.Config{Link: link, Random: rand.Uint64})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := *Default().Transport(), inside.Of(device).Model(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEachFigureOfAnAdapterHasOneSource(t *testing.T) {
	for _, a := range adapters {
		seen := map[Figure]bool{}
		for _, facts := range a.facts {
			for f := range facts.figures {
				if seen[f] {
					t.Errorf("%s has two sources for %v", a.name, f)
				}
				seen[f] = true
			}
		}
	}
}

func TestStrictIsTheLeastForgiving(t *testing.T) {
	p := Named("strict")
	for f, want := range map[Figure]uint64{
		QueueDepth: 4063, Spans: 6, Inline: 96, ReadDepth: 16, CQSize: 32767, SRQs: 0, UC: no, SQD: no, Atomics: no,
		ShortReceiveFails: yes, RefusesLargeMTU: yes, AckInterval: 256, AcksOnlyWhenAsked: yes, CoalescesAcks: yes, IPv4GID: 3,
	} {
		if p.Get(f) != want {
			t.Errorf("%v is %d, want %d", f, p.Get(f), want)
		}
	}
}

func TestSelect(t *testing.T) {
	p, err := Select("ConnectX, memlock=no,max_sge=4,active_mtu=1024,ipv4_gid_index=0")
	if err != nil || p.Has(Memlock) || p.Get(Spans) != 4 || p.Get(PortMTU) != 1024 || p.Get(IPv4GID) != 1 || p.Get(ReadDepth) != 16 {
		t.Errorf("got %+v and %v", p, err)
	}
	if !Named("connectx").Has(Memlock) {
		t.Error("the built-in profile has changed")
	}
	if p, err := Select("listing,1.txt"); p != nil || err != nil {
		t.Errorf("a path gave %v and %v", p, err)
	}
	for text, want := range map[string]string{
		"rxe,memlok=no": "did you mean memlock?", "rxe,memlock": "yes or no", "rxe,max_sge=33": "at most 32", "rxe,": "as in rxe,memlock=no",
	} {
		if _, err := Select(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func TestRefusers(t *testing.T) {
	for _, c := range [][2]string{
		{Refusers(Spans, 6), ""},
		{Refusers(Spans, 14), "e810 (max_sge 13), bnxt (max_sge 6)"},
		{Refusers(UC, 1), "e810, bnxt"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestDeviceNames(t *testing.T) {
	for first, third := range map[string]string{"mlx5_0": "mlx5_2", "bnxt_re9": "bnxt_re11", "roce": "roce2"} {
		if p := (&Profile{device: first}); p.DeviceName(0) != first || p.DeviceName(2) != third {
			t.Errorf("%s is followed by %s, want %s", p.DeviceName(0), p.DeviceName(2), third)
		}
	}
}

func TestGIDTables(t *testing.T) {
	late, _, _ := Parse("vendor_id: 0x8086\nipv4_gid_index: 3\n")
	for _, c := range []struct {
		profile     *Profile
		addrs, want string
	}{
		{Default(), "198.18.0.1", "198.18.0.1 198.18.0.1"},
		{Default(), "fd00::1", "fd00::1 fd00::1"},
		{Default(), "fe80::1 198.18.0.1", "198.18.0.1 198.18.0.1 fe80::1"},
		{Named("rxe"), "198.18.0.1", "fe80::5352:c612:1 198.18.0.1"},
		{Named("connectx"), "fd00::1 198.18.0.1 fe80::1", "fe80::1/v1 fe80::1 198.18.0.1/v1 198.18.0.1 fd00::1/v1 fd00::1"},
		{late, "198.18.0.1", "fe80::5352:c612:1 - - 198.18.0.1"},
	} {
		var addrs []netip.Addr
		for addr := range strings.FieldsSeq(c.addrs) {
			addrs = append(addrs, netip.MustParseAddr(addr))
		}
		var got []string
		for _, g := range c.profile.GIDs(addrs) {
			got = append(got, strings.Replace(g.Addr.String(), "invalid IP", "-", 1)+map[bool]string{true: "/v1"}[g.V1])
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v with %s has %v, want %s", c.profile, c.addrs, got, c.want)
		}
	}
}

func TestStandInsReachEachOther(t *testing.T) {
	here, there := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	p := Named("connectx")
	if got := p.GIDs([]netip.Addr{here})[1].Reach(p.GIDs([]netip.Addr{there})[1].Addr); got != there {
		t.Errorf("packets go to %v, want %v", got, there)
	}
}

// manual returns the table of all figures, and the list of their sources.
func manual() (table, sources string) {
	var cited []string
	cite := func(a *recipe, f Figure) string {
		for _, facts := range a.facts {
			if value, given := facts.figures[f]; given {
				if !slices.Contains(cited, facts.source) {
					cited = append(cited, facts.source)
					sources += fmt.Sprintf("%d. %s\n", len(cited), facts.source)
				}
				return fmt.Sprintf("%s <sup>%d</sup>", map[bool]string{true: "\\*"}[value > f.top()], slices.Index(cited, facts.source)+1)
			}
		}
		return " †"
	}
	table = "| Figure | No profile | `" + strings.Join(Names(), "` | `") + "` |\n|---|" + strings.Repeat("---|", len(Names())+1) + "\n| Device | rxe0 |"
	for _, name := range Names() {
		table += " " + Named(name).device + " |"
	}
	for f := range figureCount {
		table += fmt.Sprintf("\n| `%v` | %s |", f, Default().text(f))
		for i, p := range builtIn() {
			table += " " + p.text(f) + cite(&adapters[i], f) + " |"
		}
		table += " " + strict().text(f) + " |"
	}
	return strings.ReplaceAll(table, "0xffffffffffffffff", "any") + "\n", sources
}

func TestTheManualHasEveryFigureAndSource(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/profiles.md")
	table, sources := manual()
	if text := strings.ReplaceAll(string(page), "\r", ""); err != nil || !strings.Contains(text, table) || !strings.Contains(text, sources) {
		t.Errorf("docs/reference/profiles.md (%v) must have:\n%s\n%s", err, table, sources)
	}
}
