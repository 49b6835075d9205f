package pingpong

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Over TCP, the client sends its address, the server connects its QP and sends
// its own, and the client says "done". An address is LID:QPN:PSN:GID in
// hexadecimal, and like "done" it ends in a zero byte.
const (
	addressLen = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1
	done       = "done\x00"

	// dialTime lets both ends be started at once.
	dialTime = 3 * time.Second
)

// ErrNoPeer says that the two ends did not meet over TCP, so that nothing was tested.
var ErrNoPeer = errors.New("no peer")

func (e *end) handshake(ctx context.Context, out io.Writer) error {
	conn, err := e.meet(ctx, out)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoPeer, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	local, client := e.qp.Endpoint(), e.Host != ""
	if client {
		local.Addr = e.addrLike(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
		if err := writeAddress(conn, local); err != nil {
			return err
		}
	}
	peer, err := readAddress(conn)
	if err != nil {
		return err
	}
	if !client {
		local.Addr = e.addrLike(peer.Addr)
	}
	fmt.Fprintf(out, "  local address:  %s\n  remote address: %s\n", describe(local), describe(peer))
	if err := checkPair(local.Addr, peer.Addr); err != nil {
		return err
	}
	if err := e.connect(local, peer); err != nil {
		return err
	}
	if client {
		_, err = io.WriteString(conn, done)
		return err
	}
	if err := writeAddress(conn, local); err != nil {
		return err
	}
	if _, err = io.ReadFull(conn, make([]byte, len(done))); err != nil {
		return fmt.Errorf("the client left during the handshake: see its own message (%w)", err)
	}
	return nil
}

// meet makes the TCP connection. A device on loopback listens only there.
func (e *end) meet(ctx context.Context, out io.Writer) (net.Conn, error) {
	port := strconv.Itoa(e.Port)
	if e.Host != "" {
		return dial(ctx, net.JoinHostPort(e.Host, port))
	}
	host := ""
	if addr := e.qp.Endpoint().Addr; addr.IsLoopback() && addr.Is4() {
		host = "127.0.0.1"
	} else if addr.IsLoopback() {
		host = addr.String()
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("%w: choose another with --port", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	fmt.Fprintf(out, "waiting for a client on %v\n", listener.Addr())
	return listener.Accept()
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: patience}
	for end := time.Now().Add(dialTime); ; time.Sleep(50 * time.Millisecond) {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err == nil {
			return conn, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(end) {
			return nil, fmt.Errorf("%w: start the server first, and check HOST and --port", err)
		}
	}
}

// addrLike returns the device's first address of the same family, or else its first.
func (e *end) addrLike(other netip.Addr) netip.Addr {
	addrs := e.device.Info().Addrs
	for _, addr := range addrs {
		if addr.Is4() == other.Is4() {
			return addr
		}
	}
	return addrs[0]
}

func checkPair(local, peer netip.Addr) error {
	switch {
	case peer.IsUnspecified():
		return errors.New("the peer sent no GID: give it -g with the index of its RoCEv2 GID, which 'ibv_devinfo -v' lists")
	case local.Is4() != peer.Is4():
		return fmt.Errorf("this end has %v and the peer %v: use one family, with --addr here or -g there", local, peer)
	case local.IsLoopback() && !peer.IsLoopback():
		return fmt.Errorf("the peer at %v cannot reach %v: give this end an address on its network with --addr", peer, local)
	}
	return nil
}

func describe(e verbs.Endpoint) string {
	return fmt.Sprintf("QPN 0x%06x, PSN 0x%06x, GID %v", e.QPN, uint32(e.PSN), e.Addr)
}

func writeAddress(w io.Writer, e verbs.Endpoint) error {
	_, err := fmt.Fprintf(w, "0000:%06x:%06x:%x\x00", e.QPN, uint32(e.PSN), e.Addr.As16())
	return err
}

func readAddress(r io.Reader) (verbs.Endpoint, error) {
	var text [addressLen]byte
	if _, err := io.ReadFull(r, text[:]); err != nil {
		return verbs.Endpoint{}, fmt.Errorf("the peer sent no address: see its own message (%w)", err)
	}
	var (
		lid, qpn, psn uint32
		gid           []byte
	)
	_, err := fmt.Sscanf(string(text[:addressLen-1]), "%4x:%6x:%6x:%32x", &lid, &qpn, &psn, &gid)
	addr, ok := netip.AddrFromSlice(gid)
	if err != nil || !ok {
		return verbs.Endpoint{}, fmt.Errorf("the peer sent %q, which is no ping-pong's address: check --port", text[:])
	}
	return verbs.Endpoint{Addr: addr.Unmap(), QPN: qpn, PSN: wire.PSN(psn)}, nil
}
