package roce

import (
	"net/netip"

	"github.com/softrdma/softrdma/internal/base/adapter"
	"github.com/softrdma/softrdma/internal/base/inside"
)

// What the rest of this module may set and ask, through package inside.

type (
	configDoor   = inside.Door[deviceExtras]
	qpConfigDoor = inside.Door[qpExtras]
	deviceDoor   = inside.Door[deviceInside]
	qpDoor       = inside.Door[qpInside]
)

type deviceExtras struct {
	// Model gives the device an adapter's limits and habits, and may be nil.
	Model *adapter.Model
	// Expect learns of each path that a QP is given, before the peer has reason to send on it.
	Expect func(local, peer netip.Addr)
}

type qpExtras struct {
	// Lenient makes the QP take what the specification rules out and Linux accepts, such as a
	// retry count above 7. Explain hears of each such value.
	Lenient bool
	// OnFailure is called when the QP is about to enter ERR by itself, before it flushes its receives.
	OnFailure func()
	// OnDeparture is called before the last packet of a SEND or WRITE is read from memory, if the
	// peer cannot have the message yet: at first, and again after each RNR NAK. Behind is the number
	// of requests that were posted later.
	OnDeparture func(behind int, again bool)
}

type deviceInside struct{ device *Device }

// Model returns the device's limits and habits.
func (i deviceInside) Model() adapter.Model { return i.device.model }

// Verdict returns the verdict on the latest packet.
func (i deviceInside) Verdict() *verdict { return &i.device.verdict }

// Users returns the number of open QPs, SRQs, regions, windows and address handles of a domain.
func (deviceInside) Users(pd *PD) int { return pd.users }

type qpInside struct{ qp *QP }

// Hold keeps the newest n send requests from beginning, until a later Hold names fewer.
// A failure or a reset ends the hold.
func (i qpInside) Hold(n int) {
	i.qp.requester.held = n
	i.qp.schedule()
}
