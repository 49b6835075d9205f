package udp

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// A sender's window assumes a whole receive buffer. That holds for any number
// of senders if each has a socket: Linux gives a datagram to the socket that is
// connected to its source, in preference to one that is only bound to the port.
// Those sockets never send, because a connected socket's IPv4 IDs cannot be predicted.

const (
	// maxPeers bounds the descriptors that peers take.
	maxPeers = 256
	// peerIdleTime is how long a peer must have been silent to lose its socket to a new peer.
	peerIdleTime = 10 * time.Second
)

// A route is a peer as one of the link's addresses sees it.
type route struct{ local, peer netip.Addr }

// expect gives a peer a socket if it can. A peer without one is still heard, through the local address's socket.
func (d *sockets) expect(local, peer netip.Addr) {
	if !d.poller.Enter() {
		return
	}
	defer d.poller.Exit()
	shared, r := d.socketOf(local), route{local, peer}
	switch {
	case shared == nil || peer.IsMulticast() || peer.IsUnspecified() || peer.Is4() != local.Is4():
		return
	case !shared.firstPeer.IsValid() || shared.firstPeer == peer:
		shared.firstPeer = peer
		return
	case d.peers[r] == nil:
		if len(d.peers) == maxPeers && !d.discardIdlePeer() {
			return
		}
		s, err := shared.branch(peer, d.tuning)
		if err != nil || d.watch(s) != nil {
			return
		}
		d.peers[r] = s
	}
	d.peers[r].usedAt = d.poller.Now()
}

func (d *sockets) discardIdlePeer() bool {
	now := d.poller.Now()
	for r, s := range d.peers {
		if now-s.usedAt >= peerIdleTime {
			d.discard(s)
			delete(d.peers, r)
			return true
		}
	}
	return false
}

// branch returns a second socket on the same address and port, which takes one peer's datagrams.
// The first socket allows that only meanwhile, so its port stays in use for every other program.
func (s *socket) branch(peer netip.Addr, t tuning) (*socket, error) {
	b, err := newSocket(s.addr, s.ifindex, t)
	if err != nil {
		return nil, err
	}
	share := option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}
	b.try(share)
	s.try(share)
	err = b.bind()
	s.try(option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 0})
	if err == nil {
		err = unix.Connect(b.fd, b.endpoint(peer, 0)) // port 0 matches every source port
	}
	if err != nil {
		unix.Close(b.fd)
		return nil, err
	}
	return b, nil
}
