package verbs

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// An Endpoint is what the two ends of a connection tell each other, by any means, before they connect.
type Endpoint struct {
	Addr netip.Addr
	QPN  uint32
	PSN  wire.PSN // the first that this end sends
	MTU  int      // the largest path MTU that it can use; 0 if unknown
}

// Endpoint returns this end, with the device's first address and a random starting PSN.
// A move to RESET draws a new one, so tell the peer again after that.
func (qp *QP) Endpoint() Endpoint {
	info := &qp.pd.device.info
	return Endpoint{Addr: info.Addrs[0], QPN: qp.number, PSN: qp.firstPSN(), MTU: info.MTU}
}

// Values for [ConnectOptions], where zero means the default.
const (
	NoRetries               = -1
	Forever   time.Duration = -1
)

// ConnectOptions tune a connection. The zero value suits most.
type ConnectOptions struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	// Source, MTU and PSN take the place of what [QP.Endpoint] gives, and the peer
	// must be told the same. The default source is the device's first address of the peer's family.
	Source netip.Addr
	MTU    int
	PSN    *wire.PSN
	// TrafficClass is the IP header's DSCP and ECN.
	TrafficClass uint8

	// Timeout is how long to wait for an ACK, rounded up to 4.096 µs times a
	// power of two, or [Forever]. The default is 268 ms.
	Timeout time.Duration
	// Retries is how often to send again with no progress: up to 7, which is the default, or [NoRetries].
	Retries int
	// RNRRetries is how often to send again to a peer with no receive: up to 6, or [NoRetries]. The default is no limit.
	RNRRetries int
	// RNRDelay is how long the peer is to wait when this end has no receive, rounded up. The default is 0.64 ms.
	RNRDelay time.Duration
	// ReadDepth is how many READs and atomics may be in progress, each way. Both ends need the same. The default is 16.
	ReadDepth int
}

const (
	defaultTimeout   = 16 // a code
	defaultRNRDelay  = 640 * time.Microsecond
	defaultReadDepth = 16
	maxRetries       = 7
	maxTimerCode     = 31
)

// Init moves a QP of RC or UC from RESET to INIT, so that receives can be posted
// before it is connected. The QP allows its peer everything that the regions do.
func (qp *QP) Init() error {
	if qp.config.Transport == UD {
		return refusal.Invalid("init QP %#06x: a UD QP needs a Q_Key: call Activate", qp.number)
	}
	access := RemoteWrite
	if qp.config.Transport == RC {
		access |= RemoteRead | RemoteAtomic
		if qp.pd.device.info.HasFlush {
			access |= FlushGlobal | FlushPersistent
		}
	}
	return qp.advance(QPAttr{Access: access}, StateInit)
}

// Connect takes a QP of RC or UC from RESET or INIT to RTS. It sends nothing: the
// peer makes the same call with this end's [QP.Endpoint]. The options may be nil.
func (qp *QP) Connect(peer Endpoint, options *ConnectOptions) error {
	if qp.config.Transport == UD {
		return refusal.Invalid("connect QP %#06x: a UD QP has no peer: call Activate, and address each SEND with To", qp.number)
	}
	if peer.QPN == 0 {
		return refusal.Invalid("connect QP %#06x: the peer's QPN is 0, which no QP has: pass what Endpoint returned at the other end", qp.number)
	}
	a, err := qp.connectAttr(peer, cmp.Or(options, &ConnectOptions{}))
	if err != nil {
		return err
	}
	switch now, err := qp.Query(); {
	case err != nil:
		return err
	case now.State > StateInit:
		return refusal.Invalid("connect QP %#06x: it is in %v: to connect it again, move it to RESET first", qp.number, now.State)
	case now.State == StateReset:
		if err := qp.Init(); err != nil {
			return err
		}
	}
	return qp.advance(a, StateRTR, StateRTS)
}

// advance takes the QP through states on its way to RTS, with the attributes that each needs.
func (qp *QP) advance(a QPAttr, states ...State) error {
	for _, a.State = range states {
		if err := qp.Modify(a, AttrMask(cm.Mask(qp.config.Transport, roce.State(a.State)))); err != nil {
			return err
		}
	}
	return nil
}

func (qp *QP) connectAttr(peer Endpoint, o *ConnectOptions) (QPAttr, error) {
	info := &qp.pd.device.info
	source, mtu, psn := o.Source, cmp.Or(o.MTU, info.MTU), qp.firstPSN()
	if o.PSN != nil {
		psn = *o.PSN
	}
	if first := info.Addrs[0]; !source.IsValid() && first.Is4() == peer.Addr.Unmap().Is4() {
		source = first
	}
	depth := cmp.Or(o.ReadDepth, min(defaultReadDepth, info.MaxReadDepth))
	return QPAttr{
		Path: Path{Dst: peer.Addr, Src: source, TrafficClass: o.TrafficClass},
		MTU:  min(mtu, cmp.Or(peer.MTU, mtu)), DestQPN: peer.QPN, RecvPSN: peer.PSN, SendPSN: psn,
		Timeout: timeoutCode(o.Timeout), MinRNRTimer: rnrCode(cmp.Or(o.RNRDelay, defaultRNRDelay)),
		RetryCount: uint8(max(cmp.Or(o.Retries, maxRetries), 0)), RNRRetry: uint8(max(cmp.Or(o.RNRRetries, maxRetries), 0)),
		ReadDepth: uint8(depth), PeerReadDepth: uint8(depth),
	}, o.check(info.MaxReadDepth)
}

// check refuses values that are out of range, and the codes of libibverbs in fields that take none.
func (o *ConnectOptions) check(maxReadDepth int) error {
	switch {
	case o.Timeout > 0 && o.Timeout <= maxTimerCode:
		return refusal.Invalid("Timeout is %v: it takes a duration, and the code %[1]d stands for wire.AckTimeout(%[1]d)", o.Timeout)
	case o.RNRDelay > 0 && o.RNRDelay <= maxTimerCode:
		return refusal.Invalid("RNRDelay is %v: it takes a duration, and the code %[1]d stands for wire.RNRDelay(%[1]d)", o.RNRDelay)
	case o.RNRRetries == maxRetries:
		return refusal.Invalid("RNRRetries is 7, and a count goes up to 6: leave it 0 for no limit")
	}
	return cmp.Or(
		refusal.InRange("Retries", o.Retries, NoRetries, maxRetries),
		refusal.InRange("RNRRetries", o.RNRRetries, NoRetries, maxRetries-1),
		refusal.InRange("ReadDepth", o.ReadDepth, 0, maxReadDepth),
	)
}

func timeoutCode(d time.Duration) (code uint8) {
	switch {
	case d < 0:
		return 0
	case d == 0:
		return defaultTimeout
	}
	for code = 1; code < maxTimerCode && wire.AckTimeout(code) < d; {
		code++
	}
	return code
}

// rnrCode returns the code of the shortest wait that is at least d. Code 0 is the longest.
func rnrCode(d time.Duration) uint8 {
	for code := uint8(1); code <= maxTimerCode; code++ {
		if wire.RNRDelay(code) >= d {
			return code
		}
	}
	return 0
}

// Activate takes a UD QP from RESET to RTS. It then receives the datagrams that carry this Q_Key.
func (qp *QP) Activate(qkey uint32) error {
	if t := qp.config.Transport; t != UD {
		return refusal.Invalid("activate QP %#06x: %v needs a peer: call Connect", qp.number, t)
	}
	return qp.advance(QPAttr{QKey: qkey, SendPSN: qp.firstPSN()}, StateInit, StateRTR, StateRTS)
}
