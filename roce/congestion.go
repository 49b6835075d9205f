package roce

import (
	"cmp"
	"time"

	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/wire"
)

// DCQCN: a switch marks packets when its queue is long, their receiver answers
// with a CNP, and the sender cuts its rate and then recovers step by step.
//
// The times suit a link of referenceRate, and are scaled for any other so that
// they span as many packets. A link that names no rate is taken to have that
// one, but is not held to it until there is congestion.
const (
	referenceRate  = 25e9                  // bits a second
	cnpInterval    = 50 * time.Microsecond // the least time between a QP's CNPs
	recoveryPeriod = 55 * time.Microsecond
	alphaGain      = 1.0 / 64
	minShare       = 1.0 / 500

	// For its first periods a recovery only returns towards the rate before the
	// cut. Then it probes in equal steps, and at last in growing ones.
	fastPeriods     = 5
	additivePeriods = 40
	additiveStep    = 1.0 / 1000
	hyperGain       = 1.0 / 16

	// catchUp is how late a paused QP may be woken and still make up for it.
	catchUp = 55 * time.Microsecond
)

// A role is one of the two halves of a QP, which share its rate.
type role uint8

const (
	asRequester role = iota
	asResponder
)

// A pacer holds both of a QP's parts in congestion control.
type pacer struct {
	owesCNP    bool
	quietUntil time.Duration // no CNP is sent before then

	share, target float64 // of the link's rate; share is 0 while there is no congestion
	alpha         float64 // the estimate of how congested the path is
	periods       int     // since the last cut
	updatedAt     time.Duration
	nextAt        [2]time.Duration // when each role's next packet may go
}

// noteCongestion answers a marked packet.
func (qp *QP) noteCongestion() {
	qp.count(MarkedPackets, 1)
	if p, now := &qp.pacer, qp.device.now; now >= p.quietUntil {
		p.owesCNP, p.quietUntil = true, now+qp.device.scaled(cnpInterval)
		qp.scheduleResponder()
	}
}

func (qp *QP) sendCNP() {
	if qp.pacer.owesCNP {
		qp.pacer.owesCNP = false
		p := qp.newPacket(wire.CNP, 0)
		p.MigReq, p.BECN = false, true
		p.TrafficClass = cnpDSCP<<2 | p.TrafficClass&wire.ECNCongested
		qp.count(CNPsSent, 1)
		qp.emit(p, 0, nil)
	}
}

// cnpDSCP is what a ConnectX gives its CNPs, whatever the QP's class, so that they pass the congested queue.
const cnpDSCP = 48

// slowDown answers a CNP.
func (qp *QP) slowDown() {
	qp.count(CNPsReceived, 1)
	p, now := &qp.pacer, qp.device.now
	if p.recover(now, qp.device.scaled(recoveryPeriod)); p.share == 0 {
		p.share, p.alpha = 1, 1
	}
	p.target, p.share = p.share, max(p.share*(1-p.alpha/2), minShare)
	p.alpha += (1 - p.alpha) * alphaGain
	p.periods, p.updatedAt = 0, now
}

// recover applies the periods that have passed, so that recovery needs no timer.
func (p *pacer) recover(now, period time.Duration) {
	for ; p.share != 0 && now-p.updatedAt >= period; p.updatedAt += period {
		p.alpha *= 1 - alphaGain
		if p.periods++; p.periods > additivePeriods {
			p.target += max(additiveStep, p.target*hyperGain)
		} else if p.periods > fastPeriods {
			p.target += additiveStep
		}
		if p.share = (p.share + p.target) / 2; p.share >= 1 {
			p.share = 0
		}
	}
}

// pace accounts for a packet with n bytes of payload.
func (qp *QP) pace(packet *wire.Packet, n int) {
	if qp.paced() {
		qp.paceLimited(packet, n)
	}
}

func (qp *QP) paced() bool { return qp.pacer.share != 0 || qp.device.config.Link.Rate != 0 }

func (qp *QP) paceLimited(packet *wire.Packet, n int) {
	p, now, rate := &qp.pacer, qp.device.now, float64(qp.device.config.Link.Rate)
	if p.recover(now, qp.device.scaled(recoveryPeriod)); p.share != 0 {
		rate = p.share * cmp.Or(rate, referenceRate)
	}
	if n == 0 || rate == 0 {
		return
	}
	me, other := &p.nextAt[asRequester], &p.nextAt[asResponder]
	if packet.Opcode.Has(wire.IsResponse) {
		me, other = other, me
	}
	if *other > now { // both roles are sending
		rate /= 2
	}
	bits := 8 * (packet.IPLen() + packet.Opcode.HeaderLen() + n + wire.ICRCLen + size.EthernetFraming)
	if now-*me > catchUp {
		*me = now
	}
	*me += time.Duration(float64(bits) / rate * 1e9)
}

// paused reports whether a role must wait before it sends more payload.
func (qp *QP) paused(r role) bool { return qp.pacer.nextAt[r] > qp.device.now }

// pauseEnds returns when a role that is paused may go on, or [wire.Never].
func (qp *QP) pauseEnds() time.Duration {
	end := wire.Never
	for _, at := range qp.pacer.nextAt {
		if at > qp.device.now {
			end = min(end, at)
		}
	}
	return end
}

// scaled adapts a time to the link's rate.
func (d *Device) scaled(t time.Duration) time.Duration {
	return t * referenceRate / time.Duration(cmp.Or(d.config.Link.Rate, referenceRate))
}
