package roce

import (
	"fmt"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// rnrForever is the RNR retry count that never runs out. The other retry count has no such value.
const rnrForever = 7

// longRNRWait is when a wait for the peer's receive is explained, since it may never end in an error.
const longRNRWait = 2 * time.Second

func (r *requester) receiveNak(syndrome wire.Syndrome, seq seqNum) Counter {
	qp := r.qp
	status, meaning := Success, ""
	switch syndrome {
	case wire.NakSequence:
		qp.count(SequenceNaksReceived, 1)
	case wire.NakInvalidRequest:
		status, meaning = RemoteInvalidRequest,
			"the peer calls it invalid: check its receive's length, its QP's access flags and READ depth, both path MTUs and an atomic's alignment"
	case wire.NakRemoteAccess:
		status, meaning = RemoteAccessError, "the peer refused access: check the key, its rights and the range"
	case wire.NakRemoteOperation:
		status, meaning = RemoteOperationError, "the peer could not carry it out: check the keys of its receive"
	default:
		if !syndrome.IsRNR() {
			return DropBadResponse
		}
		qp.count(RNRNaksReceived, 1)
	}
	if status != Success {
		qp.count(FatalNaksReceived, 1)
	}
	switch reached := r.acknowledge(seq); {
	case status != Success && seq < r.current().end:
		r.halt(status, fmt.Sprintf("at PSN %d, %s", psnOf(seq), meaning))
	case !reached:
		r.impliedNak()
	case r.next == r.acked: // nothing has been sent again yet, so this NAK is about an earlier attempt
	case syndrome.IsRNR():
		r.waitForReceiver(syndrome.Code())
	default:
		r.retry("the peer keeps reporting a gap before it")
	}
	return accepted
}

// impliedNak retries once for a lost response, however many later ones show the loss.
func (r *requester) impliedNak() {
	if !r.recovering {
		r.qp.count(ImpliedNaks, 1)
		r.retry("its response was lost")
	}
}

func (r *requester) waitForReceiver(timerCode uint8) {
	r.rnrRetries++
	if limit := int(r.qp.attr.RNRRetry); limit < rnrForever && r.rnrRetries > limit {
		r.halt(RNRRetryExceeded, fmt.Sprintf("%s of PSN %d, and the peer had no receive posted: post it sooner or raise the RNR retry count",
			sends(r.rnrRetries), psnOf(r.acked)))
		return
	}
	now := r.qp.device.now
	if r.rnrRetries == 1 {
		r.rnrSince = now
	} else if now-r.rnrSince >= longRNRWait && !r.toldOfRNR {
		r.toldOfRNR = true
		r.qp.explain(fmt.Sprintf("has waited %v for QP %#06x at %v to post a receive, and keeps trying", longRNRWait, r.qp.attr.DestQPN, r.qp.attr.Path.Dst))
	}
	r.goBack()
	r.retries, r.unseen = 0, r.acked // the peer is alive, and has dropped all that came after
	r.waitingRNR, r.deadline = true, now+wire.RNRDelay(timerCode)
}

// AwaitsReceive reports whether the oldest send request is held up because the peer has no receive for it.
func (qp *QP) AwaitsReceive() bool {
	r := &qp.requester
	return r.rnrRetries > 0 && r.queue.Len() > 0
}

// expire handles the end of the ACK timer or the RNR timer.
func (r *requester) expire() {
	r.deadline = wire.Never
	if r.waitingRNR {
		r.waitingRNR = false
		return
	}
	r.qp.count(Timeouts, 1)
	r.timedOut = true
	r.peer.abandon(r.charge.amount)
	r.retry("")
}

// retry goes back, or fails the request if the retries are spent. An empty cause means silence.
func (r *requester) retry(cause string) {
	if r.retries++; r.retries <= int(r.qp.attr.RetryCount) {
		r.goBack()
		return
	}
	if cause == "" {
		cause = r.qp.explainSilence()
	}
	r.halt(RetryExceeded, fmt.Sprintf("%s of PSN %d, %s", sends(r.retries), psnOf(r.acked), cause))
}

func sends(n int) string {
	if n == 1 {
		return "1 send"
	}
	return fmt.Sprintf("%d sends", n)
}

func (qp *QP) explainSilence() string {
	text := fmt.Sprintf("no reply from QP %#06x at %v", qp.attr.DestQPN, qp.attr.Path.Dst)
	if diagnose := qp.device.config.Diagnose; diagnose != nil {
		if known := diagnose(qp.attr.Path.Dst); known != "" {
			return text + ": " + known
		}
	}
	switch counts := &qp.counters.values; {
	case qp.attr.MTU > qp.device.mtu:
		return text + fmt.Sprintf(": the path MTU is %d, and the link carries at most %d", qp.attr.MTU, qp.device.mtu)
	case counts[DropGhostResponse] > 0:
		return text + " but for PSNs that were never sent: the two ends disagree on the starting PSN"
	case counts[DropWrongAddress] > 0:
		return text + ", but packets came by another path: check both ends' addresses (GID indexes)"
	case counts[PacketsReceived] == 0:
		return text + ": check that address, that number, and that the QP is in RTR or RTS and expects that PSN"
	}
	return text
}

func (r *requester) goBack() {
	r.next, r.sending, r.repeatsEnd = r.acked, r.acking, r.high
	r.reads, r.recovering, r.deadline = 0, true, wire.Never
	r.setInFlight(0)
	r.window.shrink()
	r.qp.touch()
}

// halt fails the request that holds acked. It completes once those before it have.
func (r *requester) halt(status Status, why string) {
	r.current().fail(status, why)
	r.halted, r.deadline = true, wire.Never
	r.qp.touch()
}

// restartTimer gives the oldest packet in flight a whole timeout.
func (r *requester) restartTimer() {
	r.deadline = wire.Never
	if code := r.qp.attr.Timeout; code != 0 && r.acked < r.next {
		r.deadline = r.qp.device.now + wire.AckTimeout(code)
	}
}
