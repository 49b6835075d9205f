package soft

import (
	"net"

	"github.com/softrdma/softrdma/internal/engine/nic"
)

// Inspect shows an inspector all that arrives from now on.
func (e *Engine) Inspect(i nic.Inspector) error {
	return e.do(func() error { e.nic.Inspect(i); return nil })
}

// MAC returns the link's hardware address, if it has one.
func (e *Engine) MAC() net.HardwareAddr { return e.nic.Link().MAC }
