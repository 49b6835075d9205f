package ucma

import (
	"errors"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/wire"
)

const maxRetryCount = 7

func (p *connParam) params() cm.Params {
	return cm.Params{
		QPN: p.QPN & 0xffffff, Private: p.Private[:p.PrivateLen], SRQ: p.SRQ, FlowControl: p.FlowControl,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth, Retry: p.Retry, RNRRetry: p.RNRRetry,
	}
}

// checkCount remarks on a retry count that the connection manager is about to lower.
func (c *call) checkCount(id *id, name string, count uint8) {
	if count > maxRetryCount && id.Transport() == wire.RC {
		c.remark("%s is %d, which has no room in 3 bits and is taken as %d", name, count, maxRetryCount)
	}
}

func (c *call) connect(in *connect) error {
	if !in.Param.Valid {
		return refusal.Invalid("the command has no parameters")
	}
	if err := c.routeLoopback(in.ID); err != nil {
		return err
	}
	return c.with(in.ID, func(id *id) error {
		c.checkCount(id, "retry_count", in.Param.Retry)
		c.checkCount(id, "rnr_retry_count", in.Param.RNRRetry)
		return id.Connect(in.Param.params())
	})
}

// accept without parameters is how the active side of a connection answers a response.
func (c *call) accept(in *accept) error {
	return c.with(in.ID, func(id *id) error {
		switch {
		case !in.Param.Valid && id.Transport() == wire.UD:
			return id.Accept(cm.Params{})
		case !in.Param.Valid:
			return id.Establish()
		}
		c.checkCount(id, "rnr_retry_count", in.Param.RNRRetry)
		err := id.Accept(in.Param.params())
		if err == nil {
			id.uid = in.UID
		}
		return err
	})
}

func (c *call) reject(in *reject) error {
	reason := wire.RejectReason(in.Reason)
	if reason != 0 && reason != wire.RejectConsumer && reason != wire.RejectVendorOption {
		c.tolerate("the reason is neither 28 nor 35")
	}
	return c.with(in.ID, func(id *id) error { return id.Reject(reason, in.Private[:in.PrivateLen]) })
}

func (c *call) disconnect(handle *uint32) error {
	return c.with(*handle, func(id *id) error {
		if id.Listening() && id.Device() != nil {
			return nil // Linux finds nothing to end, and says nothing
		}
		if id.Disconnect() != nil {
			return syscall.EINVAL // programs disconnect whatever they are about to destroy
		}
		return nil
	})
}

func (c *call) notify(in *idValue) error {
	err := c.with(in.ID, func(id *id) error {
		switch {
		case in.Value == eventCommEstablished:
			return id.Notify()
		case in.Value == eventPathMigrated && id.Established():
			return nil // there is no alternate path to change to
		}
		return refusal.Invalid("the CM takes IBV_EVENT_COMM_EST, or IBV_EVENT_PATH_MIG once it is connected, and not event %d", in.Value)
	})
	if errors.Is(err, syscall.EISCONN) {
		return syscall.EISCONN // the RTU won a fair race
	}
	return err
}
