package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/wire"
)

const tapMTU = 4200

var tapNames = [2]string{"bench0", "bench1"}

func needsTUN() error {
	if unix.Access("/dev/net/tun", unix.R_OK|unix.W_OK) != nil {
		return missing("the right to open /dev/net/tun")
	}
	return nil
}

// bridgeTAPs joins two TAP devices by a bridge, once for the row.
func (s *session) bridgeTAPs() error {
	if err := s.needsNamespace(); err != nil || s.bridged {
		return err
	}
	if err := needsTUN(); err != nil {
		return err
	}
	add := func(link netlink.Link) error {
		if err := netlink.LinkAdd(link); err != nil {
			return err
		}
		s.cleanUps = append(s.cleanUps, func() { _ = netlink.LinkDel(link) })
		return errors.Join(netlink.LinkSetMTU(link, tapMTU), netlink.LinkSetUp(link))
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bench"}}
	err := add(bridge)
	for i := 0; i < len(tapNames) && err == nil; i++ {
		err = add(&netlink.Tuntap{
			LinkAttrs: netlink.LinkAttrs{Name: tapNames[i], MasterIndex: bridge.Index}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI,
		})
	}
	s.bridged = err == nil
	return err
}

func (s *session) tapLinks() (a, b wire.Link, err error) {
	open := func(name, prefix string) (*tap.Link, error) {
		return tap.Open(tap.Config{Name: name, Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)}})
	}
	if err := s.bridgeTAPs(); err != nil {
		return nil, nil, err
	}
	if a, err = open(tapNames[0], "198.18.1.1/24"); err != nil {
		return nil, nil, err
	}
	if b, err = open(tapNames[1], "198.18.1.2/24"); err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, awaitBridge()
}

// awaitBridge has the kernel notice that the TAPs have come alive, which it may otherwise put off for a second.
func awaitBridge() (err error) {
	for i := 0; i < len(tapNames) && err == nil; i++ {
		_, err = netlink.LinkByName(tapNames[i])
	}
	return err
}

func bareFrames(payload int) measure {
	return func(ctx context.Context, s *session) (float64, error) { return blastFrames(ctx, s, payload) }
}

func blastFrames(ctx context.Context, s *session, payload int) (float64, error) {
	if err := s.bridgeTAPs(); err != nil {
		return 0, err
	}
	d := descriptors{-1, -1}
	defer func() { d.close() }()
	for i, name := range tapNames {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return 0, err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		if d[i], err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			err = unix.IoctlIfreq(d[i], unix.TUNSETIFF, request)
		}
		if err != nil {
			return 0, os.NewSyscallError("open "+name, err)
		}
	}
	// The far end speaks first, so that the bridge learns where it is and floods nothing.
	const headerLen = 14
	there, back := "\x02\x00\x00\x00\x01\x02\x02\x00\x00\x00\x01\x01\x88\xb5", "\x02\x00\x00\x00\x01\x01\x02\x00\x00\x00\x01\x02\x88\xb5"
	frame := append([]byte(back), make([]byte, payload)...)
	_, _ = rand.Read(frame[headerLen:]) // never fails
	if err := awaitBridge(); err != nil {
		return 0, err
	}
	if _, err := unix.Write(d[1], frame); err != nil {
		return 0, err
	}
	copy(frame, there)
	return d.blast(ctx, s.Time, frame, headerLen, 256*len(frame))
}
