package cm

import (
	"cmp"

	"github.com/softrdma/softrdma/internal/base/refusal"
	core "github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

const (
	defaultMessageSize = 4096
	defaultDepth       = 32
	defaultBacklog     = 1 << 14
	maxHandshakes      = 128 // that a listener's Accept has under way
	maxMessageSize     = 1 << 30
)

// Config describes one end of a connection. A nil or zero Config gives RC with the defaults.
type Config struct {
	// Transport is [verbs.RC], [verbs.UC] or [verbs.UD]. Both ends need the same,
	// and each transport has its own ports.
	Transport verbs.Transport
	// Private reaches the peer with the request (up to 56 bytes) or with the
	// acceptance (196). On UD the limits are 180 and 136.
	Private []byte

	// MessageSize is the length of the longest message to send or receive. Both
	// ends need the same. The default is 4096. On UD it is always the MTU.
	MessageSize int
	// Depth is how many messages can wait for [Conn.Recv]. Beyond that RC holds
	// the sender back, and UC and UD lose messages. The default is 32.
	Depth int
	// Shared, if set, receives for the connection, and decides the two sizes above.
	Shared *Shared

	// QP, if set, is connected in place of a new one, and decides the transport.
	// It is in RESET or, with receives already posted, in INIT; one of UD may
	// be active. The caller posts to it, polls its CQs and closes it.
	QP *verbs.QP

	// Options are the QP's timers, retries and read depth. Source counts for Dial
	// and Join, and PSN not at all. As the protocol has it, the
	// side that dials sets Retries for both, and the default Timeout too. Each
	// side's RNRRetries limits the sends of the other.
	Options verbs.ConnectOptions

	// Backlog is how many requests a listener holds. Further peers try again for
	// a while. The default is the limit, 16,384; a system device holds at most 1,024.
	Backlog int
}

// complete checks a configuration and returns a copy without defaults.
func (c *Config) complete(device *verbs.Device) (*Config, error) {
	out := *cmp.Or(c, &Config{})
	switch {
	case device == nil:
		return nil, refusal.Invalid("there is no device: open one with verbs.Open")
	case out.QP != nil && out.Shared != nil:
		return nil, refusal.Invalid("QP and Shared are both set: to share queues between your own QPs, make them with the same CQ and SRQ")
	case out.QP != nil && out.QP.PD().Device() != device, out.Shared != nil && out.Shared.q.pd.Device() != device:
		return nil, refusal.Invalid("QP or Shared belongs to another device")
	case out.QP != nil:
		out.Transport = out.QP.Config().Transport
	}
	if t := out.Transport; t != verbs.RC && t != verbs.UC && t != verbs.UD {
		return nil, refusal.Invalid("the transport is %v: it must be RC, UC or UD", t)
	}
	if mtu := out.Options.MTU; mtu != 0 && (mtu < wire.MinMTU || mtu > wire.MaxMTU || mtu&(mtu-1) != 0) {
		return nil, refusal.Invalid("the MTU is %d: it must be 256, 512, 1024, 2048 or 4096", mtu)
	}
	out.MessageSize, out.Depth = cmp.Or(out.MessageSize, defaultMessageSize), cmp.Or(out.Depth, defaultDepth)
	if out.Transport == verbs.UD && out.MessageSize > 0 {
		// Anybody can send to a UD QP, and a datagram that is too long would break it.
		out.MessageSize = device.Info().MTU
	}
	out.Backlog = cmp.Or(out.Backlog, defaultBacklog)
	return &out, cmp.Or(
		refusal.InRange("MessageSize", out.MessageSize, 1, maxMessageSize),
		refusal.InRange("Depth", out.Depth, 1, device.Info().MaxQueueDepth),
		refusal.InRange("MessageSize times Depth, in MiB", int(int64(out.MessageSize)*int64(out.Depth)>>20), 0, maxMessageSize>>20),
		refusal.InRange("Backlog", out.Backlog, 1, defaultBacklog),
	)
}

// checkAcceptance finds early what would otherwise fail for every request.
func (c *Config) checkAcceptance() error {
	kind := wire.CMRep
	if c.Transport == verbs.UD {
		kind = wire.CMSIDRRep
	}
	return refusal.InRange("the length of Private", len(c.Private), 0, kind.PrivateLen())
}

func (c *Config) idOptions() core.Options {
	return core.Options{TrafficClass: c.Options.TrafficClass, MTU: c.Options.MTU}
}
