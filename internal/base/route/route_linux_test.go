package route_test

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/base/route"
	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestChooseFollowsTheRouteAndThenThePrefix(t *testing.T) {
	testenv.Programs(t, "ip")
	if !testenv.InNamespace(t) {
		return
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(`link add eth0 type veth peer name eth1
link set eth0 up
link set eth1 up
address add 198.18.1.1/24 dev eth0
address add 198.18.2.1/24 dev eth0
route add 198.18.0.0/24 via 198.18.2.9
`)
	if out, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	own := []netip.Addr{netip.MustParseAddr("198.18.1.1"), netip.MustParseAddr("198.18.2.1")}
	for dst, want := range map[string]int{"198.18.1.7": 0, "198.18.2.7": 1, "198.18.0.7": 1, "198.18.3.7": 1} {
		if got := route.Choose(own, netip.MustParseAddr(dst)); got != want {
			t.Errorf("packets for %s leave from %v, want %v", dst, own[got], own[want])
		}
	}
}
