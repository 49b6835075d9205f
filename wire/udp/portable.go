package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

const (
	// portableQueue is how many packets the readers may be ahead of Receive.
	portableQueue = 256
	// portableBuffer is a receive buffer that every system grants.
	portableBuffer = 512 << 10
	// assumedHopLimit stands in for a hop limit that the socket does not tell.
	assumedHopLimit = 64
)

// portable is the driver for systems other than Linux. Package net has no
// read that does not block, so a goroutine reads each socket. It is built
// everywhere, so that it is tested everywhere.
type portable struct {
	locals  []local
	conns   []*net.UDPConn
	free    chan []byte
	arrived chan []byte
	lent    [][]byte // what the last receive returned
	woken   wake.Signal
	timer   *time.Timer
	closed  chan struct{}
	closing sync.Once
	readers sync.WaitGroup
}

func openPortable(locals []local, t tuning) (driver, error) {
	p := &portable{
		locals: locals,
		free:   make(chan []byte, portableQueue), arrived: make(chan []byte, portableQueue),
		woken: wake.NewSignal(), closed: make(chan struct{}), timer: time.NewTimer(wire.Never),
	}
	for range portableQueue {
		p.free <- make([]byte, 0, wire.MaxPacket)
	}
	for _, l := range locals {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(l.endpoint(l.addr)))
		if err != nil {
			_ = p.close()
			return nil, bindError(l.addr, err)
		}
		if conn.SetReadBuffer(t.buffer) != nil {
			_ = conn.SetReadBuffer(portableBuffer) // failing that, the default costs only speed
		}
		p.conns = append(p.conns, conn)
		p.readers.Go(func() { p.read(conn, l.addr) })
	}
	return p, nil
}

func (p *portable) expect(_, _ netip.Addr) {}

// endpoint returns port 4791 of addr, as seen from l.
func (l *local) endpoint(addr netip.Addr) netip.AddrPort {
	if addr.IsLinkLocalUnicast() {
		addr = addr.WithZone(l.iface.Name)
	}
	return netip.AddrPortFrom(addr, wire.Port)
}

func (p *portable) read(conn *net.UDPConn, addr netip.Addr) {
	datagram := make([]byte, 1<<16)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(datagram)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		ip := wire.IP{Src: from.Addr().Unmap(), Dst: addr, SrcPort: from.Port(), HopLimit: assumedHopLimit}
		if err != nil || ip.IPLen()+n > wire.MaxPacket {
			continue
		}
		select {
		case b := <-p.free:
			p.arrived <- append(ip.AppendIP(b[:0], n), datagram[:n]...)
			p.wake()
		case <-p.closed:
			return
		}
	}
}

func (p *portable) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

func (p *portable) send(packets [][]byte) (first error) {
	if p.isClosed() {
		return net.ErrClosed
	}
	for _, packet := range packets {
		first = cmp.Or(first, p.sendOne(packet))
	}
	return first
}

func (p *portable) sendOne(packet []byte) error {
	var ip wire.IP
	payload, err := ip.DecodeIP(packet)
	if err != nil {
		return malformed(err)
	}
	i := slices.IndexFunc(p.locals, func(l local) bool { return l.addr == ip.Src })
	if i < 0 || ip.SrcPort != wire.Port {
		return &wire.SendError{Dst: ip.Dst, Err: foreignSource(&ip)}
	}
	if _, err := p.conns[i].WriteToUDPAddrPort(payload, p.locals[i].endpoint(ip.Dst)); err != nil {
		return &wire.SendError{Dst: ip.Dst, Err: whyNot(ip.Src, ip.Dst, err)}
	}
	return nil
}

func (p *portable) receive(packets [][]byte) (int, error) {
	if p.isClosed() {
		return 0, net.ErrClosed
	}
	for _, b := range p.lent {
		p.free <- b
	}
	p.lent = p.lent[:0]
	for range min(len(packets), len(p.arrived)) {
		p.lent = append(p.lent, <-p.arrived)
	}
	if len(p.arrived) > 0 {
		p.wake()
	}
	return copy(packets, p.lent), nil
}

func (p *portable) wait(timeout time.Duration) {
	if len(p.arrived) > 0 {
		return
	}
	p.timer.Reset(timeout)
	defer p.timer.Stop()
	select {
	case <-p.woken:
	case <-p.timer.C:
	case <-p.closed:
	}
}

func (p *portable) wake() {
	p.woken.Set()
}

func (p *portable) join(group netip.Addr) error {
	if p.isClosed() {
		return net.ErrClosed
	}
	return fmt.Errorf("udp: cannot join %v: multicast needs Linux or the emulated network: %w", group, errors.ErrUnsupported)
}

func (p *portable) leave(netip.Addr) {}

func (p *portable) buffer() int { return portableBuffer }

func (p *portable) close() (err error) {
	p.closing.Do(func() {
		close(p.closed)
		for _, conn := range p.conns {
			err = errors.Join(err, conn.Close())
		}
		p.readers.Wait()
	})
	return err
}
