package verbs

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// A Transport is a QP's service type.
type Transport = wire.Transport

// MulticastQPN is the QP number to which a datagram for a group is sent.
const MulticastQPN = wire.MulticastQPN

// The transports.
const (
	RC = wire.RC // reliable connection: every operation, delivered once and in order
	UC = wire.UC // unreliable connection: SEND and WRITE, where a lost packet costs its message
	UD = wire.UD // unreliable datagram: SENDs of one packet, to any QP or group
)

const (
	defaultDepth  = 128
	defaultSpans  = 4
	defaultInline = 64
)

// QPConfig describes a queue pair. Only SendCQ must be set.
type QPConfig struct {
	_ [0]func() // forbids ==, so that a later field may be of any type

	// Number chooses the QP's number, from 2 to 0xfffffe, for a peer that has it built in. CreateQP fails with
	// EEXIST if that is in use, and with EOPNOTSUPP on a system's device. The default is a random number.
	Number uint32

	Transport Transport // the default is RC
	SendCQ    *CQ
	RecvCQ    *CQ  // the default is SendCQ
	SRQ       *SRQ // if set, the QP has no receive queue of its own

	SendDepth, RecvDepth int // requests; the default is 128
	SendSpans, RecvSpans int // in one request; the default is 4
	MaxInline            int // bytes in an Inline span; the default is 64
}

// A QP is a queue pair: one end of a connection, or a datagram endpoint.
type QP struct {
	qpDoor
	pd      *PD
	backend backend.QP
	config  QPConfig
	number  uint32
	psn     atomic.Uint32 // the first that it sends, unless told otherwise

	mu     sync.Mutex
	groups []netip.Addr
}

// CreateQP makes a QP in the state RESET. [QP.Connect] makes one of RC or UC
// ready for use, and [QP.Activate] one of UD.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	if config.SendCQ == nil {
		return nil, refusal.Invalid("create QP: SendCQ is not set")
	}
	if config.Number != 0 {
		if _, err := pd.chooser("a QP's number"); err != nil {
			return nil, err
		}
	}
	config.RecvCQ = cmp.Or(config.RecvCQ, config.SendCQ)
	c := backend.QPConfig{
		Number: config.Number, Transport: config.Transport, SendCQ: config.SendCQ.backend, RecvCQ: config.RecvCQ.backend,
		SendDepth: cmp.Or(config.SendDepth, defaultDepth), RecvDepth: cmp.Or(config.RecvDepth, defaultDepth),
		SendSpans: cmp.Or(config.SendSpans, defaultSpans), RecvSpans: cmp.Or(config.RecvSpans, defaultSpans),
		MaxInline: cmp.Or(config.MaxInline, defaultInline),
	}
	if config.SRQ != nil {
		c.SRQ = config.SRQ.backend
	}
	b, err := pd.backend.CreateQP(c)
	if err != nil {
		return nil, err
	}
	c = b.Config()
	config.SendDepth, config.RecvDepth = c.SendDepth, c.RecvDepth
	config.SendSpans, config.RecvSpans, config.MaxInline = c.SendSpans, c.RecvSpans, c.MaxInline
	d := pd.device
	qp := &QP{pd: pd, backend: b, config: config, number: b.Number()}
	qp.qpDoor = inside.New(qpInside{qp})
	qp.drawPSN()
	return remember(d, d.qps, b, qp), nil
}

// drawPSN keeps the packets of an earlier connection from passing for those of the next.
func (qp *QP) drawPSN() { qp.psn.Store(uint32(qp.pd.device.backend.Random())) }

func (qp *QP) firstPSN() wire.PSN { return wire.PSN(qp.psn.Load()) & wire.MaxPSN }

// Number returns the QP's number.
func (qp *QP) Number() uint32 { return qp.number }

// PD returns the QP's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Config returns what the QP was made with. Its sizes are the real ones, which an adapter may have rounded up.
func (qp *QP) Config() QPConfig { return qp.config }

// AttachMulticast gives a UD QP a copy of every datagram for a group, its own device's too.
func (qp *QP) AttachMulticast(group netip.Addr) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := qp.backend.Attach(group)
	if err == nil && !slices.Contains(qp.groups, group.Unmap()) {
		qp.groups = append(qp.groups, group.Unmap())
	}
	return err
}

// DetachMulticast undoes AttachMulticast.
func (qp *QP) DetachMulticast(group netip.Addr) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := qp.backend.Detach(group)
	if err == nil {
		qp.groups = slices.DeleteFunc(qp.groups, func(g netip.Addr) bool { return g == group.Unmap() })
	}
	return err
}

// Close detaches the QP from its groups and destroys it. Its requests end
// without completions: to get them back as flushed, move it to [StateError] first.
// A system's device may refuse with EBUSY while windows of type 2 are bound through the QP.
func (qp *QP) Close() error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	for _, group := range qp.groups {
		_ = qp.backend.Detach(group) // if that matters, closing fails too
	}
	qp.groups = nil
	return forget(qp.pd.device, qp.pd.device.qps, qp.backend)
}
