package nic

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

func TestACaptureShowsAClearDF(t *testing.T) {
	host := netip.MustParseAddr("198.18.0.1")
	p := wire.Packet{IP: wire.IP{Src: host, Dst: host, ID: 0x1234, MayFragment: true}, Payload: make([]byte, 64)}
	sent := p.Append(nil)
	p.ID, p.MayFragment = 0, false
	assumed := slices.Concat(p.Append(nil)[:p.IPLen()], sent[p.IPLen():])
	damaged := slices.Clone(assumed)
	damaged[50]++
	unchanged := slices.Clone(damaged)
	showClearDF(assumed)
	showClearDF(damaged)
	if !bytes.Equal(assumed, sent) || !bytes.Equal(damaged, unchanged) {
		t.Errorf("got %x and %x", assumed, damaged)
	}
}
