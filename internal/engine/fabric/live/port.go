package live

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// A Port is one adapter's place on the fabric. It lasts as long as the fabric, and carries the
// packets of the device that has its [Port.Link] and, through Read and Write, those of the host's kernel.
type Port struct {
	f    *Fabric
	port *fabric.Port
	info wire.LinkInfo

	// The fabric's lock guards the rest.
	link    *link     // nil while the port has no device
	changed sync.Cond // for Read and Write
	read    [1][]byte
	closed  bool
}

// Plug adds a port, whose link has the given name and address.
func (f *Fabric) Plug(name string, addr netip.Addr) (*Port, error) {
	defer f.unlock(f.lock())
	p := &Port{f: f}
	p.changed.L = &f.mu
	var err error
	if p.port, err = f.s.Plug([]netip.Addr{addr}, p.notice); err != nil {
		return nil, err
	}
	// The link names no rate. The switch then shapes the traffic, which a device's pacing cannot do in wall time.
	p.info = wire.LinkInfo{Name: name, Addrs: p.port.Addrs(), MTU: fabric.DefaultMTU, Window: f.window()}
	p.port.Detach(0)
	f.ports = append(f.ports, p)
	return p, nil
}

// window returns enough to fill a cable for a round trip and a late wake-up at each end.
func (f *Fabric) window() int {
	const least, most = 64 << 10, 16 << 20
	if f.config.Rate == 0 {
		return 0
	}
	roundTrip := 2*f.config.Latency + 4*timerGrain
	return int(min(max(float64(f.config.Rate)/8*roundTrip.Seconds(), least), most))
}

func (p *Port) notice(n fabric.Notice) {
	if n != fabric.ArrivedRoCE {
		p.changed.Broadcast()
	}
	switch {
	case p.link == nil:
	case n == fabric.ArrivedRoCE:
		p.link.arrived()
	case n == fabric.Resumed:
		p.link.woken.Set()
	}
}

// Stats returns the port's present figures.
func (p *Port) Stats() fabric.Stats {
	now := p.f.lock()
	defer p.f.unlock(now)
	return p.port.Stats(now)
}

// Reaches reports whether some port has the address, and no partition or port that is down is in the way.
func (p *Port) Reaches(addr netip.Addr) bool {
	defer p.f.unlock(p.f.lock())
	return p.port.Reaches(addr)
}

// SetDown takes the port down or brings it up, for both kinds of packet. It does not tell the device.
func (p *Port) SetDown(down bool) {
	now := p.f.lock()
	defer p.f.unlock(now)
	p.port.SetDown(now, down)
}

// Write sends one IP packet of the host's kernel. It waits while the port is paused or its cable is busy.
// A packet that cannot go is lost, as on any network. The only error is [fabric.ErrClosed].
func (p *Port) Write(packet []byte) (int, error) {
	for {
		now := p.f.lock()
		switch {
		case p.closed:
			p.f.unlock(now)
			return 0, fabric.ErrClosed
		case !p.port.Blocked(now):
			_ = p.port.Offer(now, classOf(packet), packet)
			p.f.unlock(now)
			return len(packet), nil
		}
		p.await()
	}
}

// classOf steers a kernel's packet as an adapter does: UDP port 4791 to the device, the rest to the kernel.
func classOf(packet []byte) fabric.Class {
	const plainIPv4, udp = 0x45, 17
	if len(packet) >= 28 && packet[0] == plainIPv4 && packet[9] == udp && binary.BigEndian.Uint16(packet[6:])&0x3fff == 0 && // whole
		binary.BigEndian.Uint16(packet[22:]) == wire.Port {
		return fabric.RoCE
	}
	return fabric.Other
}

// Read waits for one IP packet that another port's Write has sent. The only error is [fabric.ErrClosed].
func (p *Port) Read(buffer []byte) (int, error) {
	for {
		now := p.f.lock()
		switch {
		case p.closed:
			p.f.unlock(now)
			return 0, fabric.ErrClosed
		case p.port.Receive(now, fabric.Other, p.read[:]) == 1:
			n := copy(buffer, p.read[0])
			p.f.unlock(now)
			return n, nil
		}
		p.await()
	}
}

// await waits for a change to the port, and releases the lock.
func (p *Port) await() {
	p.f.entrust()
	p.changed.Wait()
	p.f.mu.Unlock()
}

func (p *Port) close(now time.Duration) {
	p.closed = true
	p.port.Close(now)
	p.changed.Broadcast()
}
