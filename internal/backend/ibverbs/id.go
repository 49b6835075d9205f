//go:build ibverbs && linux && cgo

package ibverbs

// #include <stdlib.h>
// #include <rdma/rdma_cma.h>
import "C"

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/size"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// resolveTimeout bounds ARP or neighbour discovery, in milliseconds.
const resolveTimeout = 5000

// A systemID is guarded by its device's systemCM.
type systemID struct {
	system    *system
	id        *C.struct_rdma_cm_id // nil until it is bound
	transport wire.Transport
	options   cm.Options
	report    func(backend.CMEvent)
	qp        *systemQP
	closed    bool

	local, remote netip.AddrPort

	// Of a listener.
	request   func(backend.CMID, cm.Params) func(backend.CMEvent)
	unclaimed int
	// Of a request.
	unanswered bool
	listener   *systemID // until it is claimed
}

// do runs f with the lock, unless the ID is closed.
func (i *systemID) do(f func() error) error {
	m := &i.system.cm
	m.mu.Lock()
	defer m.mu.Unlock()
	if i.closed {
		return backend.ErrClosed
	}
	return f()
}

// bound is do for a call that needs the library's ID.
func (i *systemID) bound(f func() error) error {
	return i.do(func() error {
		if i.id == nil {
			return refusal.Invalid("the ID has no address yet")
		}
		return f()
	})
}

// failure keeps the errno of a call into librdmacm only if that failed.
func failure(result C.int, errno error) error {
	switch {
	case result == 0:
		return nil
	case errno == nil:
		return syscall.EIO
	}
	return errno
}

// outcome turns the two results of such a call into an explained error, or nil.
func (h hints) outcome(result C.int, errno error) error {
	if err := failure(result, errno); err != nil {
		return explained(err, h)
	}
	return nil
}

func (i *systemID) Listen(addr netip.AddrPort, backlog int, request func(backend.CMID, cm.Params) func(backend.CMEvent)) error {
	return i.do(func() error {
		i.request = request
		if err := i.bind(addr); err != nil {
			return err
		}
		result, errno := C.rdma_listen(i.id, C.int(backlog))
		return hints{syscall.EADDRINUSE: portTaken}.outcome(result, errno)
	})
}

func (i *systemID) Claim() { _ = i.do(func() error { i.claim(); return nil }) }

func (i *systemID) claim() {
	if i.listener != nil {
		i.listener.unclaimed--
		i.listener = nil
	}
}

func (i *systemID) Resolve(src netip.Addr, dst netip.AddrPort) error {
	return i.do(func() error {
		if !dst.Addr().IsValid() || dst.Addr().IsMulticast() {
			return refusal.Invalid("the destination must be a unicast address")
		}
		i.remote = netip.AddrPortFrom(i.system.standIn(dst.Addr()), dst.Port())
		if src.IsUnspecified() {
			src = netip.Addr{}
		}
		// Left to itself, Linux would choose the device by its routes.
		from, err := i.system.source(roce.Path{Dst: i.remote.Addr(), Src: i.system.standIn(src)})
		if err == nil {
			err = i.bind(netip.AddrPortFrom(from.addr, 0))
		}
		if err != nil {
			return err
		}
		result, errno := C.rdma_resolve_addr(i.id, sockaddr(i.local, from.ifindex), sockaddr(i.remote, from.ifindex), resolveTimeout)
		return pathHints(roce.Path{Dst: i.remote.Addr()}).outcome(result, errno)
	})
}

func (i *systemID) resolveRoute() error {
	if !i.onOurPort() {
		return refusal.New(syscall.ENETUNREACH, "the route to %v does not leave by device %s", i.remote.Addr(), i.system.info.Name)
	}
	i.noteAddrs()
	result, errno := C.rdma_resolve_route(i.id, resolveTimeout)
	return pathHints(roce.Path{Dst: i.remote.Addr()}).outcome(result, errno)
}

func (i *systemID) Guard(qp backend.QP) {
	_ = i.do(func() error { // a closed ID has nothing to guard against
		if q, ok := qp.(*systemQP); ok && q.system == i.system {
			i.qp = q
			q.guard.Store(i)
		}
		return nil
	})
}

// notify says that data has reached the QP, which proves what a lost RTU would have said.
func (i *systemID) notify() {
	_ = i.bound(func() error { C.rdma_notify(i.id, C.IBV_EVENT_COMM_EST); return nil }) // the RTU may have come after all
}

func (i *systemID) Connect(p cm.Params) error {
	kind := wire.CMReq
	if i.transport == wire.UD {
		kind = wire.CMSIDRReq
	}
	return i.tell(p, kind, wire.CMAddressingLen, func(raw *C.struct_rdma_conn_param) error {
		result, errno := C.rdma_connect(i.id, raw)
		return hints(nil).outcome(result, errno)
	})
}

func (i *systemID) Accept(p cm.Params) error {
	kind := wire.CMRep
	if i.transport == wire.UD {
		kind = wire.CMSIDRRep
		if p.QKey != 0 && p.QKey != cm.DefaultQKey {
			return refusal.New(syscall.EOPNOTSUPP, "the QP's Q_Key is %#x, but Linux tells every peer %#x: activate it with that", p.QKey, cm.DefaultQKey)
		}
	}
	return i.tell(p, kind, 0, func(raw *C.struct_rdma_conn_param) error {
		i.claim()
		result, errno := C.rdma_accept(i.id, raw)
		err := i.overtaken(failure(result, errno))
		i.unanswered = false
		return err
	})
}

func (i *systemID) Reject(private []byte) error {
	kind := wire.CMRej
	if i.transport == wire.UD {
		kind = wire.CMSIDRRep
	}
	return i.tell(cm.Params{Private: private}, kind, 0, func(raw *C.struct_rdma_conn_param) error {
		i.claim()
		result, errno := C.rdma_reject(i.id, raw.private_data, raw.private_data_len)
		return i.overtaken(failure(result, errno))
	})
}

// tell passes the parameters to a call that sends them in a message, after header bytes.
func (i *systemID) tell(p cm.Params, kind wire.CMKind, header int, send func(*C.struct_rdma_conn_param) error) error {
	if room := kind.PrivateLen() - header; len(p.Private) > room {
		return refusal.Invalid("%d bytes of private data do not fit: a %v carries at most %d", len(p.Private), kind, room)
	}
	private := C.CBytes(p.Private)
	defer C.free(private)
	return i.bound(func() error {
		return send(&C.struct_rdma_conn_param{
			private_data: private, private_data_len: C.uint8_t(len(p.Private)), qp_num: C.uint32_t(p.QPN),
			responder_resources: C.uint8_t(p.ResponderResources), initiator_depth: C.uint8_t(p.InitiatorDepth),
			retry_count: C.uint8_t(p.Retry), rnr_retry_count: C.uint8_t(p.RNRRetry), flow_control: bit(p.FlowControl), srq: bit(p.SRQ),
		})
	})
}

// overtaken explains a step of the handshake that failed. Linux reports no event for a request
// until it is accepted, so a bare EINVAL is all that shows that the peer has withdrawn it.
func (i *systemID) overtaken(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EINVAL) && i.unanswered:
		rejection := backend.CMEvent{Kind: cm.Rejected, Reason: wire.RejectTimeout}
		i.end(rejection)
		return refusal.New(syscall.ECONNREFUSED, "%v", rejection.Reason)
	}
	return explained(err, nil)
}

func (i *systemID) Establish() error {
	return i.bound(func() error {
		result, errno := C.rdma_establish(i.id)
		return i.overtaken(failure(result, errno))
	})
}

// Join does without rdma_join_multicast, which refuses IPv6. A RoCE group has no
// manager to ask, and attaching the QP is what makes the host a member.
func (i *systemID) Join(src, group netip.Addr) error {
	return i.do(func() error {
		if !group.IsMulticast() {
			return refusal.Invalid("%v is no group: multicast addresses lie in 224.0.0.0/4 and ff00::/8", group)
		}
		from, err := i.system.source(roce.Path{Dst: group, Src: src})
		if err == nil {
			err = i.bind(netip.AddrPortFrom(from.addr, 0))
		}
		if err != nil {
			return err
		}
		i.report(backend.CMEvent{
			Kind: cm.MulticastJoin, Params: cm.Params{QPN: wire.MulticastQPN, QKey: cm.DefaultQKey},
			Path: roce.Path{Dst: group, Src: from.addr, TrafficClass: i.options.TrafficClass},
		})
		return nil
	})
}

// QPAttr gives a mask of its own, because the kernel takes a UC connection for RC.
func (i *systemID) QPAttr(to roce.State) (attr roce.QPAttr, mask roce.AttrMask, err error) {
	err = i.bound(func() error {
		raw, kernelMask := C.struct_ibv_qp_attr{qp_state: C.enum_ibv_qp_state(to)}, C.int(0)
		if result, errno := C.rdma_init_qp_attr(i.id, &raw, &kernelMask); result != 0 {
			return i.overtaken(failure(result, errno))
		}
		attr = roce.QPAttr{
			State: to, MTU: size.MTUBytes(uint8(raw.path_mtu)), DestQPN: uint32(raw.dest_qp_num),
			RecvPSN: wire.PSN(raw.rq_psn) & wire.MaxPSN, PeerReadDepth: uint8(raw.max_dest_rd_atomic),
			SendPSN: wire.PSN(raw.sq_psn) & wire.MaxPSN, ReadDepth: uint8(raw.max_rd_atomic),
			Timeout: uint8(raw.timeout), RetryCount: uint8(raw.retry_cnt), RNRRetry: uint8(raw.rnr_retry),
		}
		if to == roce.StateRTR {
			attr.Path = i.system.path(&raw.ah_attr)
		}
		return nil
	})
	return attr, cm.Mask(i.transport, to), err
}

func (i *systemID) Close() error {
	_ = i.do(func() error { i.release(); return nil }) // closed already
	return nil
}

// release leaves it to the kernel to reject or disconnect, as the ID's state asks.
func (i *systemID) release() {
	m := &i.system.cm
	i.closed = true
	i.claim()
	delete(m.open, i)
	if i.qp != nil {
		i.qp.guard.CompareAndSwap(i, nil)
	}
	if i.id == nil {
		return
	}
	delete(m.ids, i.id)
	C.rdma_destroy_id(i.id)
}
