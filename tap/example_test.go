package tap_test

import (
	"fmt"
	"net/netip"

	"github.com/softrdma/softrdma/tap"
)

// This needs a TAP that the user may open, or CAP_NET_ADMIN to make one.
func Example() {
	link, err := tap.Open(tap.Config{
		Name:     "tap0",
		Addrs:    []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")},
		Gateways: []netip.Addr{netip.MustParseAddr("198.18.0.1")},
	})
	if err != nil {
		fmt.Println(err) // it says what to do
		return
	}
	defer link.Close()

	// Most programs now hand the link to a device, with verbs.Open.
	fmt.Println(link.Info().MAC)
}

// A configuration is checked before any device is touched.
func ExampleOpen_mistake() {
	_, err := tap.Open(tap.Config{
		Addrs:    []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")},
		Gateways: []netip.Addr{netip.MustParseAddr("198.18.1.1")},
	})
	fmt.Println(err)
	// Output: tap: gateway 198.18.1.1 is in none of the subnets [198.18.0.2/24]: correct it, or shorten a prefix
}
