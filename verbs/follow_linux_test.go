package verbs_test

import (
	"context"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/udp"
)

func TestADeviceFollowsItsInterface(t *testing.T) {
	testenv.Emulation(t)
	testenv.Programs(t, "ip")
	testenv.TUN(t)
	if !testenv.InNamespace(t) {
		return
	}
	ip := func(commands string) {
		t.Helper()
		cmd := exec.Command("ip", "-batch", "-")
		cmd.Stdin = strings.NewReader(commands + "\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v\n%s", commands, err, out)
		}
	}
	type change struct {
		command string
		event   verbs.EventKind
	}
	follows := func(link wire.Link, changes ...change) {
		t.Helper()
		d, err := verbs.Open(link, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer d.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, c := range changes {
			ip(c.command)
			if e, err := d.NextEvent(ctx); err != nil || e.Kind != c.event {
				t.Fatalf("ip %s gave %v (%v), want %v", c.command, e.Kind, err, c.event)
			}
		}
	}

	ip("link add eth0 type veth peer name eth1\naddress add 198.18.0.1/24 dev eth0\nlink set eth0 up\nlink set eth1 up")
	sockets, err := udp.Open(udp.Config{Addrs: []netip.Addr{netip.MustParseAddr("198.18.0.1")}})
	if err != nil {
		t.Fatal(err)
	}
	follows(sockets,
		change{"link set eth0 down", verbs.EventPortError}, change{"link set eth0 up", verbs.EventPortActive},
		change{"link set eth1 down", verbs.EventPortError}, change{"link set eth1 up", verbs.EventPortActive},
		change{"address del 198.18.0.1/24 dev eth0", verbs.EventGIDChange}, change{"address add 198.18.0.1/24 dev eth0", verbs.EventGIDChange},
		change{"address flush dev eth0", verbs.EventGIDChange}, change{"link set eth0 down", verbs.EventPortError},
		change{"link del eth0", verbs.EventDeviceFatal})

	cable, err := tap.Open(tap.Config{Name: "tap0", Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}})
	if err != nil {
		t.Fatal(err)
	}
	follows(cable,
		change{"link set tap0 down", verbs.EventPortError}, change{"link set tap0 up", verbs.EventPortActive},
		change{"link set tap0 down", verbs.EventPortError}, change{"link del tap0", verbs.EventDeviceFatal})
}
