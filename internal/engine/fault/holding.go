package fault

import "github.com/softrdma/softrdma/wire"

// Sending reports whether a packet that has left the device is still held back.
func (inj *Injector) Sending() bool { return inj.lanes[outbound].deadline() != wire.Never }
