package tap

import (
	"cmp"
	"errors"

	"github.com/softrdma/softrdma/wire"
)

const (
	defaultSocketMTU = 1500
	// socketWindow is modest, because the other end is often a slow simulation.
	socketWindow = 256 << 10
)

// OpenSocket returns a link whose cable is a Unix stream socket and not a TAP, which needs no privilege.
// Each Ethernet frame follows its length in four bytes, big-endian, as with QEMU's "-netdev stream".
//
// The link connects if something listens at the path, and otherwise listens there itself. It does not wait for the
// other end, and outlasts it: that end may come, go and come back. Frames are lost while there is none.
//
// The configuration's Name must be empty, and its default MTU is 1500. The link has no
// interface, and gives its name as "lo". Like [Open], OpenSocket needs Linux.
func OpenSocket(path string, config Config) (*Link, error) {
	config, err := config.checked()
	switch {
	case err != nil:
		return nil, err
	case config.Name != "":
		return nil, errors.New("tap: a link has a TAP or a socket: leave out the TAP's name")
	}
	config.Name, config.MTU = path, cmp.Or(config.MTU, defaultSocketMTU)
	h := newHost(config, nil)
	d, err := openStream(path, h)
	if err != nil {
		return nil, err
	}
	h.write, h.onSocket = d.write, true
	return newLink(wire.LinkInfo{Name: "lo", MTU: config.MTU, Window: socketWindow}, d, h), nil
}

// reconnect greets a new other end, which may have other MACs than the last.
func (h *host) reconnect() {
	for _, n := range h.neighbours.table {
		if n.known() {
			n.heard = h.now - freshFor
		} else {
			h.sendQuestion(n)
		}
	}
	h.start()
}
