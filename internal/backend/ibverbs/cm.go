//go:build ibverbs && linux && cgo

package ibverbs

// #cgo LDFLAGS: -lrdmacm
// #include <rdma/rdma_cma.h>
import "C"

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A systemCM is a device's share of librdmacm. The library knows the QPs only by
// number, since it opens devices for itself and could not use this one's objects.
type systemCM struct {
	mu      sync.Mutex // held for every call into the library, and while an event is handled
	channel *C.struct_rdma_event_channel
	watcher *watcher
	ids     map[*C.struct_rdma_cm_id]*systemID
	open    map[*systemID]struct{} // with those that the library has not heard of yet
	closed  bool
}

func (s *system) NewID(transport wire.Transport, options cm.Options, report func(backend.CMEvent)) (backend.CMID, error) {
	if options.MTU != 0 && options.MTU < s.info.MTU {
		return nil, refusal.New(syscall.EOPNOTSUPP, "Linux takes the path MTU of %d from the network interface: to get %d, lower that interface's MTU",
			s.info.MTU, options.MTU)
	}
	m := &s.cm
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := s.startCM(); err != nil {
		return nil, err
	}
	i := &systemID{system: s, transport: transport, options: options, report: report}
	m.open[i] = struct{}{}
	return i, nil
}

// startCM waits for the first ID, since a system may have verbs and no connection manager.
func (s *system) startCM() error {
	m := &s.cm
	switch {
	case m.closed:
		return backend.ErrClosed
	case m.channel != nil:
		return nil
	}
	channel, err := C.rdma_create_event_channel()
	if channel == nil {
		const missing = "there is no /dev/infiniband/rdma_cm: run 'modprobe rdma_ucm'"
		return refused("start librdmacm", err, hints{syscall.ENODEV: missing, syscall.ENOENT: missing})
	}
	if m.watcher, err = watch(int(channel.fd)); err != nil {
		C.rdma_destroy_event_channel(channel)
		return fmt.Errorf("start librdmacm: %w", err)
	}
	m.channel, m.ids, m.open = channel, make(map[*C.struct_rdma_cm_id]*systemID), make(map[*systemID]struct{})
	go func() { _ = m.watcher.until(context.Background(), m.handleEvents) }() // it ends with the device
	return nil
}

func (s *system) Wait(ctx context.Context, done <-chan struct{}) error {
	return wake.Await(ctx, done)
}

// close says goodbye to the peers, and wakes those who wait for them.
func (m *systemCM) close() {
	m.mu.Lock()
	m.closed = true
	for i := range m.open {
		i.release()
		i.report(backend.CMEvent{Kind: cm.Unreachable, Err: backend.ErrClosed})
	}
	m.mu.Unlock()
	if m.channel != nil {
		m.watcher.close()
		C.rdma_destroy_event_channel(m.channel)
	}
}

func (m *systemCM) handleEvents() (done bool, err error) {
	for more := true; more; {
		more = m.handleEvent()
	}
	return false, nil
}

// handleEvent reports whether there was one. It copies and acknowledges
// the event first, because the library does not destroy an ID until then.
func (m *systemCM) handleEvent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	var event *C.struct_rdma_cm_event
	if m.closed || C.rdma_get_cm_event(m.channel, &event) != 0 {
		return false
	}
	raw := *event
	i := m.ids[raw.id]
	if raw.event == C.RDMA_CM_EVENT_CONNECT_REQUEST {
		i = m.ids[raw.listen_id]
	}
	if i == nil {
		C.rdma_ack_cm_event(event)
		return true
	}
	out := i.copyEvent(&raw)
	C.rdma_ack_cm_event(event)
	i.handle(&raw, out)
	return true
}

// copyEvent returns what the peer has said.
func (i *systemID) copyEvent(raw *C.struct_rdma_cm_event) backend.CMEvent {
	e := backend.CMEvent{Kind: cm.EventKind(raw.event)}
	conn := (*C.struct_rdma_conn_param)(unsafe.Pointer(&raw.param))
	if conn.private_data != nil { // both kinds of parameter start alike
		e.Params.Private = C.GoBytes(conn.private_data, C.int(conn.private_data_len))
	}
	if i.transport == wire.UD {
		ud := (*C.struct_rdma_ud_param)(unsafe.Pointer(&raw.param))
		e.Params.QPN, e.Params.QKey = uint32(ud.qp_num), uint32(ud.qkey)
		if e.Kind == cm.Established {
			e.Path = i.system.path(&ud.ah_attr)
		}
		return e
	}
	p := &e.Params
	p.QPN, p.ResponderResources, p.InitiatorDepth = uint32(conn.qp_num), uint8(conn.responder_resources), uint8(conn.initiator_depth)
	p.Retry, p.RNRRetry, p.FlowControl, p.SRQ = uint8(conn.retry_count), uint8(conn.rnr_retry_count), conn.flow_control != 0, conn.srq != 0
	return e
}

func (i *systemID) handle(raw *C.struct_rdma_cm_event, e backend.CMEvent) {
	switch raw.event {
	case C.RDMA_CM_EVENT_CONNECT_REQUEST:
		i.admit(raw.id, e.Params)
	case C.RDMA_CM_EVENT_ADDR_RESOLVED:
		if err := i.resolveRoute(); err != nil {
			i.end(backend.CMEvent{Kind: cm.Unreachable, Err: err})
		}
	case C.RDMA_CM_EVENT_ROUTE_RESOLVED, C.RDMA_CM_EVENT_CONNECT_RESPONSE, C.RDMA_CM_EVENT_ESTABLISHED:
		i.report(e)
	case C.RDMA_CM_EVENT_REJECTED:
		e.Reason = wire.RejectReason(raw.status)
		i.end(e)
	case C.RDMA_CM_EVENT_DISCONNECTED:
		i.end(e)
		C.rdma_disconnect(i.id) // the answer, if the peer is waiting for one
	case C.RDMA_CM_EVENT_UNREACHABLE:
		if raw.status > 0 {
			e.Kind, e.Reason = cm.Rejected, backend.LookupRefusal(wire.SIDRStatus(raw.status))
		} else {
			e.Err = explained(status(raw.status), hints{syscall.ETIMEDOUT: "the peer did not answer: it may have no RoCEv2 device, or UDP port 4791 may be blocked"})
		}
		i.end(e)
	case C.RDMA_CM_EVENT_ADDR_ERROR, C.RDMA_CM_EVENT_ROUTE_ERROR, C.RDMA_CM_EVENT_CONNECT_ERROR:
		i.end(backend.CMEvent{Kind: cm.Unreachable, Err: explained(status(raw.status), pathHints(roce.Path{Dst: i.remote.Addr()}))})
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		i.end(backend.CMEvent{Kind: cm.Unreachable, Err: refusal.New(syscall.ENODEV, "device %s has been removed", i.system.info.Name)})
	}
}

// admit passes a request on, or rejects it. The kernel frees a place in its own backlog as soon as the
// request is read, and cannot be asked to drop one in silence, so every listener holds the most that any may.
func (i *systemID) admit(id *C.struct_rdma_cm_id, params cm.Params) {
	child := &systemID{system: i.system, transport: i.transport, options: i.options, id: id, unanswered: true}
	if i.unclaimed >= cm.MaxBacklog || !child.onOurPort() {
		C.rdma_destroy_id(id)
		return
	}
	m := &i.system.cm
	m.ids[id], m.open[child] = child, struct{}{}
	child.listener = i
	i.unclaimed++
	child.noteAddrs()
	child.report = i.request(child, params)
}

func (i *systemID) end(e backend.CMEvent) {
	i.report(e)
	if i.qp != nil {
		_ = i.qp.Modify(roce.QPAttr{State: roce.StateError}, roce.AttrState) // a QP that is closed or in RESET has nothing to flush
	}
}
