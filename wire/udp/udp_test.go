package udp

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

// These tests need no privilege and run on every system. Each link talks to
// itself, since macOS has only one loopback address.

func withEachDriver(t *testing.T, test func(*testing.T, *Link)) {
	for name, bind := range map[string]opener{"native": openNative, "portable": openPortable} {
		t.Run(name, func(t *testing.T) { test(t, mustOpenWith(t, apart(false), bind)) })
	}
}

func TestPacketsComeBackWhole(t *testing.T) {
	withEachDriver(t, func(t *testing.T, link *Link) {
		for _, step := range []int{1, 3, 256} {
			sent := batch(addrOf(link), addrOf(link), mixedSizes...)
			mustSend(t, link, sent)
			checkSame(t, collect(t, link, len(sent), step), sent, wire.RecoverID)
		}
	})
}

func TestBadPacketSparesTheRest(t *testing.T) {
	withEachDriver(t, func(t *testing.T, link *Link) {
		own := addrOf(link)
		otherPort := packet(own, own, 0, 0)
		otherPort.SrcPort = 49152
		for _, c := range []struct {
			packet []byte
			cause  error
			says   string
		}{
			{nil, wire.ErrTruncated, "cannot send"},
			{batch(own, own, 100)[0][:80], wire.ErrTruncated, "cannot send"},
			{otherPort.Append(nil), syscall.EINVAL, "port 4791 only"},
			{batch(ip("198.18.0.1"), own, 0)[0], syscall.EADDRNOTAVAIL, "198.18.0.1 is not an address of the link"},
		} {
			good := batch(own, own, 100, 100)
			checkError(t, link.Send([][]byte{good[0], c.packet, good[1]}), c.cause, c.says)
			expect(t, link, good)
		}
	})
}

func TestWakeAndClose(t *testing.T) {
	withEachDriver(t, func(t *testing.T, link *Link) {
		link.Wake()
		link.Wait(wire.Never)

		var reader sync.WaitGroup
		reader.Go(func() {
			var err error
			for arrived := make([][]byte, 1); err == nil; _, err = link.Receive(arrived) {
				link.Wait(wire.Never)
			}
			checkError(t, err, net.ErrClosed, "")
		})
		if err := errors.Join(link.Close(), link.Close()); err != nil {
			t.Error(err)
		}
		reader.Wait()
		link.Wake()
		checkError(t, link.Send(nil), net.ErrClosed, "")
		checkError(t, link.Join(ip("239.1.2.3")), net.ErrClosed, "")
	})
}

func TestConfigMistakes(t *testing.T) {
	for says, config := range map[string]Config{
		"0.0.0.0 cannot be":    on("0.0.0.0"),
		"239.1.2.3 cannot be":  on("239.1.2.3"),
		"invalid IP cannot be": {Addrs: make([]netip.Addr, 1)},
		"lacks the address":    on("198.19.255.254"),
		"given twice":          on("127.0.0.1", "::ffff:127.0.0.1"),
		"too small":            {MTU: 300},
	} {
		_, err := Open(config)
		checkError(t, err, nil, says)
	}
}

func TestPortableHasNoMulticast(t *testing.T) {
	link := mustOpenWith(t, apart(false), openPortable)
	checkError(t, link.Join(ip("239.1.2.3")), errors.ErrUnsupported, "needs Linux")
	checkError(t, link.Join(ip("198.18.0.1")), nil, "224.0.0.0/4")
}
