package roce

import (
	"time"

	"github.com/softrdma/softrdma/wire"
)

// DCQCN: a switch marks packets when its queue is long, their receiver answers
// with a CNP, and the sender cuts its rate and then recovers step by step.
const (
	cnpInterval    = 50 * time.Microsecond // the least time between a QP's CNPs
	recoveryPeriod = 55 * time.Microsecond
	fastRecoveries = 5 // periods that only return towards the rate before the cut
	alphaGain      = 1.0 / 256

	// Rates are in bytes a second.
	lineRate     = 25e9 / 8
	minRate      = 10e6 / 8
	rateIncrease = 40e6 / 8
)

// A pacer holds both of a QP's parts in congestion control.
type pacer struct {
	owesCNP    bool
	quietUntil time.Duration // no CNP is sent before then

	rate, target float64 // rate is 0 while the QP is not limited
	alpha        float64 // the estimate of how congested the path is
	periods      int     // since the last cut
	updatedAt    time.Duration
	nextAt       time.Duration // when the next packet may go
}

// noteCongestion answers a marked packet.
func (qp *QP) noteCongestion() {
	qp.count(MarkedPackets, 1)
	if p, now := &qp.pacer, qp.device.now; now >= p.quietUntil {
		p.owesCNP, p.quietUntil = true, now+cnpInterval
		qp.scheduleResponder()
	}
}

func (qp *QP) sendCNP() {
	if qp.pacer.owesCNP {
		qp.pacer.owesCNP = false
		p := qp.newPacket(wire.CNP, 0)
		p.MigReq, p.BECN = false, true
		qp.count(CNPsSent, 1)
		qp.emit(p, 0, nil)
	}
}

// slowDown answers a CNP.
func (qp *QP) slowDown() {
	qp.count(CNPsReceived, 1)
	p, now := &qp.pacer, qp.device.now
	if p.recover(now); p.rate == 0 {
		p.rate, p.alpha = lineRate, 1
	}
	p.target, p.rate = p.rate, max(p.rate*(1-p.alpha/2), minRate)
	p.alpha += (1 - p.alpha) * alphaGain
	p.periods, p.updatedAt = 0, now
}

// recover applies the periods that have passed, so that recovery needs no timer.
func (p *pacer) recover(now time.Duration) {
	for ; p.rate != 0 && now-p.updatedAt >= recoveryPeriod; p.updatedAt += recoveryPeriod {
		p.alpha *= 1 - alphaGain
		if p.periods++; p.periods > fastRecoveries {
			p.target += rateIncrease
		}
		if p.rate = (p.rate + p.target) / 2; p.rate >= lineRate {
			p.rate = 0
		}
	}
}

// pace accounts for a packet with n bytes of payload.
func (qp *QP) pace(n int) {
	p, now := &qp.pacer, qp.device.now
	if p.rate == 0 || n == 0 {
		return
	}
	if p.recover(now); p.rate != 0 {
		p.nextAt = max(p.nextAt, now-recoveryPeriod) + time.Duration(float64(n+wire.MaxOverhead)/p.rate*1e9)
	}
}

// paused reports whether the QP must wait before it sends more payload.
func (qp *QP) paused() bool { return qp.pacer.nextAt > qp.device.now }
