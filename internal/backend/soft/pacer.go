package soft

import "github.com/softrdma/softrdma/internal/backend"

var _ backend.Pacer = (*Engine)(nil)

// Linger runs finish in the background, if the device is in a bubble and is not closing.
func (e *Engine) Linger(finish func()) bool { return e.nic.Adopt(finish) }
