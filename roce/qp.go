package roce

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/timers"
	"github.com/softrdma/softrdma/wire"
)

// QPConfig describes a queue pair. Callbacks may be nil.
type QPConfig struct {
	Transport wire.Transport
	Number    uint32 // from 2 to 0xfffffe; 0 draws a random one
	SendDepth int    // requests that are posted and have not ended
	SendSpans int
	MaxInline int
	SignalAll bool

	SendSink, RecvSink CompletionSink
	// The QP takes its receives from SRQ if that is set, and otherwise from Receives.
	Receives RecvSource
	SRQ      *SRQ

	// OnEvent takes the QP's asynchronous events.
	OnEvent func(EventKind)
	// Explain takes a sentence when the QP fails, and the first time that it waits
	// long for the peer's receive or silently drops a message for each cause.
	Explain func(string)

	qpConfigDoor
}

// A QP is a queue pair. Its requester sends requests and takes their
// responses, and its responder carries out the peer's requests.
type QP struct {
	qpDoor
	device *Device
	pd     *PD
	config QPConfig
	extras *qpExtras // those of config
	number uint32
	attr   QPAttr
	ip     wire.IP // of a connected QP's packets
	why    string  // the cause of the error state

	requester requester
	responder responder
	pacer     pacer
	timer     timers.Timer[*QP]
	counters  Counters
	groups    int
	waitsAt   *peer // in whose line the requester stands

	closed                      bool
	overran                     bool
	toldOfAtomic, toldOfReceive bool
	// Membership of the device's lists, which outlasts a reset.
	touched, unready, responding bool
}

// CreateQP returns a QP in the state RESET.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	d := pd.device
	if err := d.checkQP(&config); err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	qp := &QP{device: d, pd: pd, config: config, number: config.Number}
	qp.qpDoor, qp.extras = inside.New(qpInside{qp}), inside.Of(&qp.config.qpConfigDoor)
	for qp.number <= wire.ManagementQPN || qp.number == wire.MulticastQPN || d.qps[qp.number] != nil {
		qp.number = uint32(d.config.Random()) & wire.MulticastQPN
	}
	qp.clear()
	d.qps[qp.number] = qp
	pd.users++
	if config.SRQ != nil {
		config.SRQ.users++
	}
	return qp, nil
}

func (d *Device) checkQP(c *QPConfig) error {
	m := &d.model
	inline := m.Inline
	if c.Transport == wire.UD {
		inline = m.DatagramInline
	}
	switch {
	case d.failure != "":
		return refusal.New(syscall.EIO, "%s", d.failure)
	case onAll&(1<<uint(c.Transport)) == 0:
		return refusal.New(syscall.EOPNOTSUPP, "%v is not supported: use RC, UC or UD", c.Transport)
	case c.Transport == wire.UC && m.NoUC:
		return m.Lacks("UC")
	case c.SendSink == nil || c.RecvSink == nil:
		return refusal.Invalid("both queues need a place for their completions")
	case c.Number == wire.ManagementQPN || c.Number >= wire.MulticastQPN:
		return refusal.Invalid("%#x cannot be a QP's number: choose one from 2 to 0xfffffe", c.Number)
	case d.qps[c.Number] != nil:
		return refusal.New(syscall.EEXIST, "the device has a QP %#06x already", c.Number)
	case c.SRQ == nil && c.Receives == nil:
		return refusal.Invalid("the QP needs a receive queue or an SRQ")
	case c.SRQ != nil && (c.SRQ.closed || c.SRQ.pd.device != d):
		return refusal.Invalid("the SRQ is closed or belongs to another device")
	}
	return cmp.Or(
		m.Room("QPs", len(d.qps), m.QPs),
		m.AtMost("the send queue's depth", c.SendDepth, m.SendDepth),
		m.AtMost("the number of spans in a send", c.SendSpans, m.Spans),
		m.AtMost("the inline size", c.MaxInline, inline),
	)
}

// Number returns the QP's number.
func (qp *QP) Number() uint32 { return qp.number }

// Transport returns the QP's service type.
func (qp *QP) Transport() wire.Transport { return qp.config.Transport }

// State returns the QP's state.
func (qp *QP) State() State { return qp.attr.State }

// Why returns the cause of the state SQE or ERR, or "" in other states.
func (qp *QP) Why() string { return qp.why }

// Counters returns the totals since the QP was made.
func (qp *QP) Counters() Counters { return qp.counters }

// Unfinished returns how many send requests are posted and have not ended.
func (qp *QP) Unfinished() int { return qp.requester.queue.Len() }

// Close discards the QP's requests without completions. It fails with EBUSY
// while the QP is attached to a multicast group.
func (qp *QP) Close() error {
	if qp.closed {
		return nil
	}
	if qp.groups > 0 {
		return refusal.New(syscall.EBUSY, "close QP %#06x: it is attached to %d multicast groups: detach it first", qp.number, qp.groups)
	}
	qp.device.catchUp()
	qp.clear()
	qp.closed = true
	delete(qp.device.qps, qp.number)
	qp.pd.users--
	if srq := qp.config.SRQ; srq != nil {
		srq.users--
	}
	return nil
}

func (qp *QP) receives() RecvSource {
	if srq := qp.config.SRQ; srq != nil {
		return srq.source
	}
	return qp.config.Receives
}

func (qp *QP) raise(e EventKind) {
	if qp.config.OnEvent != nil {
		qp.config.OnEvent(e)
	}
}

// announce raises the event of a failure that is about to follow, with its cause ready for [QP.Why].
func (qp *QP) announce(e EventKind, why string) {
	if qp.attr.State != StateError {
		qp.why = why
	}
	qp.raise(e)
}

func (qp *QP) explain(text string) {
	if qp.config.Explain != nil {
		qp.config.Explain(fmt.Sprintf("QP %#06x %s", qp.number, text))
	}
}

// hint explains a drop that is about to be counted, if it is the QP's first for that cause.
func (qp *QP) hint(cause Counter, text func() string) {
	if qp.config.Explain != nil && qp.counters.values[cause] == 0 {
		qp.explain(text())
	}
}
