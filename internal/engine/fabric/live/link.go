package live

import (
	"context"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/wire"
)

// A link is a port as one device sees it, until that device closes.
type link struct {
	*Port
	woken   wake.Signal
	sleeper sleeper
	visit   func() // takes a step of the device; the fabric's lock guards it
}

// Link returns a link for a new device, and closes the port's previous link.
// While a port has no open link, RoCE packets for the port are lost in silence.
func (p *Port) Link() wire.Link {
	now := p.f.lock()
	defer p.f.unlock(now)
	if p.link != nil {
		p.link.detach(now)
	}
	p.link = &link{Port: p, woken: wake.NewSignal(), sleeper: newSleeper()}
	p.port.Attach()
	return p.link
}

func (l *link) open() bool { return l.link == l && !l.closed }

func (l *link) Info() wire.LinkInfo { return l.info }

func (l *link) Send(packets [][]byte) error {
	now := l.f.lock()
	defer l.f.unlock(now)
	return l.offer(now, packets)
}

func (l *link) offer(now time.Duration, packets [][]byte) (first error) {
	if !l.open() {
		return fabric.ErrClosed
	}
	for _, packet := range packets {
		if err := l.port.Offer(now, fabric.RoCE, packet); first == nil {
			first = err
		}
		l.f.s.Advance(now) // keeps the heap of events small
	}
	return first
}

// OnVisit names the function that takes a step of the link's device.
func (l *link) OnVisit(visit func()) {
	defer l.f.unlock(l.f.lock())
	l.visit = visit
}

// Carry is Send, but does not wake the first device that a packet reaches. The caller must visit that device.
func (l *link) Carry(packets [][]byte) (visit func(), err error) {
	f := l.f
	now := f.lock()
	defer f.unlock(now)
	f.carrying = true
	err = l.offer(now, packets)
	if f.reached != nil {
		visit = f.reached.visit
	}
	f.carrying, f.reached = false, nil
	return visit, err
}

// arrived sees to it that the device takes a packet.
func (l *link) arrived() {
	if f := l.f; f.carrying && l.visit != nil && (f.reached == nil || f.reached == l) {
		f.reached = l
	} else {
		l.woken.Set()
	}
}

// HoldsDeviceBack has the device keep its packets while the port is paused or its cable is busy.
func (l *link) HoldsDeviceBack() bool {
	now := l.f.lock()
	defer l.f.unlock(now)
	return l.open() && l.port.Blocked(now)
}

func (l *link) Receive(packets [][]byte) (int, error) {
	now := l.f.lock()
	defer l.f.unlock(now)
	if !l.open() {
		return 0, fabric.ErrClosed
	}
	n := l.port.Receive(now, fabric.RoCE, packets)
	if l.port.Arrived(fabric.RoCE) > 0 {
		l.woken.Set()
	}
	return n, nil
}

// Resolve returns once a port that has the address can be reached, as ARP would tell.
func (l *link) Resolve(ctx context.Context, dst netip.Addr) error {
	const retry = 10 * time.Millisecond
	for !l.Reaches(dst) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retry):
		}
	}
	return nil
}

func (l *link) Wait(timeout time.Duration) { l.sleeper.sleep(timeout, l.woken) }

func (l *link) Wake() { l.woken.Set() }

func (l *link) Join(group netip.Addr) error {
	defer l.f.unlock(l.f.lock())
	if !l.open() {
		return fabric.ErrClosed
	}
	return l.port.Join(group)
}

func (l *link) Leave(group netip.Addr) error {
	defer l.f.unlock(l.f.lock())
	if l.open() {
		l.port.Leave(group)
	}
	return nil
}

func (l *link) Close() error {
	now := l.f.lock()
	defer l.f.unlock(now)
	if l.link == l {
		l.detach(now)
	}
	return nil
}

func (l *link) detach(now time.Duration) {
	l.link = nil
	l.port.Detach(now)
	l.woken.Set()
}
