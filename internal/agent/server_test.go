package agent

import (
	"net"
	"testing"
)

func TestOnlyLoopbackNeedsNoToken(t *testing.T) {
	for _, c := range []struct {
		ip, token string
		ok        bool
	}{{"127.0.0.1", "", true}, {"::1", "", true}, {"::", "", false}, {"198.18.0.1", "", false}, {"198.18.0.1", "short", false}, {"::", "sixteen letters.", true}} {
		if err := CheckToken(&net.TCPAddr{IP: net.ParseIP(c.ip)}, c.token); (err == nil) != c.ok {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
