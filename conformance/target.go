package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A Target is a device under test, with the agent that drives it and the link
// on which the scripted peer faces it. It runs one case at a time.
type Target struct {
	agent  protocol.Agent
	info   protocol.Info
	link   wire.Link
	remote *agent.Client // the agent, if it is at the end of a connection
	static *static       // the agent, if there is none but the wire
	own    *ownDevice    // closed with the target

	options   Options       // of the present run
	agentTime time.Duration // the latest that an agent with a clock has reported
	lastCall  time.Time

	clock  wire.Scheduler // nil in wall time
	epoch  time.Time
	serial uint32 // the latest of the peer's QP numbers and connection IDs

	// maxSilent is how many cases in a row may get no packet from the device, or 0 for any number.
	maxSilent int
}

// Self returns a new softrdma device on an emulated network. Its cases run in
// virtual time, and give the same packets each time. The options may be nil.
func Self(options *verbs.Options) (*Target, error) {
	own, peer, err := emulate(options)
	if err != nil {
		return nil, err
	}
	target, err := Local(own.Device, peer)
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	target.own = own
	return target, nil
}

// An ownDevice is a softrdma device on an emulated network of its own.
type ownDevice struct {
	*verbs.Device
	link agent.PassiveLink
}

func emulate(options *verbs.Options) (own *ownDevice, peer wire.Link, err error) {
	network, err := emu.New(emu.Config{Seed: 1, Patience: emu.NoPatience})
	if err != nil {
		return nil, nil, err
	}
	inner, err := network.Link()
	if err != nil {
		return nil, nil, err
	}
	peer, err = network.Link(netip.MustParseAddr("198.18.0.2"), netip.MustParseAddr("198.18.0.3"), netip.MustParseAddr("fd00:18::2"))
	if err != nil {
		return nil, nil, err
	}
	own = &ownDevice{link: agent.Passive(inner)}
	own.Device, err = verbs.Open(own.link, options)
	return own, peer, err
}

// Local returns a target for a device of this process. The target takes the
// peer's link over, and closes it when it fails or is closed. It leaves the device open.
//
// On an emulated network use [Self], whose device does not move the clock when it is polled.
func Local(device *verbs.Device, peer wire.Link) (*Target, error) {
	return New(DeviceAgent(device), peer)
}

// Remote returns a target for the device of the agent at the other end of a
// connection: see [Serve]. The target takes over both the connection and the peer's link.
func Remote(ctx context.Context, conn net.Conn, token string, peer wire.Link) (*Target, error) {
	client, err := agent.Connect(ctx, conn, token)
	if err != nil {
		return nil, errors.Join(err, peer.Close())
	}
	target, err := New(client, peer)
	if err == nil {
		target.remote = client
	}
	return target, err
}

// Serve is the agent of a device, for callers of [Remote], one at a time. It
// closes the listener, and returns nil when the context ends.
//
// A caller can have the device send to any address, and can read and write the
// buffers that it had the agent make. So a listener that is not on loopback
// needs a token, of 16 characters or more. The token itself is never sent, but
// the connection is not encrypted.
func Serve(ctx context.Context, listener net.Listener, device *verbs.Device, token string) error {
	return ServeAgent(ctx, listener, DeviceAgent(device), token)
}

// ServeAgent is [Serve] for any agent. It resets the agent after each caller, and does not close it.
func ServeAgent(ctx context.Context, listener net.Listener, a protocol.Agent, token string) error {
	return agent.Serve(ctx, listener, a, token)
}

// DeviceAgent returns the agent that drives a device through package verbs. It never closes the device.
func DeviceAgent(device *verbs.Device) protocol.Agent { return agent.New(device) }

// New returns a target for the device of any agent. The target takes over
// both the agent and the peer's link, and closes them when it fails or is closed.
func New(a protocol.Agent, link wire.Link) (*Target, error) {
	t := &Target{agent: a, info: a.Info(), link: link, clock: link.Info().Scheduler, epoch: time.Now()}
	if t.clock == nil {
		t.serial = rand.Uint32() // a device remembers the connections of an earlier run
		t.maxSilent = 3          // each may take a minute
	} else {
		t.epoch = time.Unix(0, 0)
	}
	if err := t.checkInfo(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Target) checkInfo() error {
	peer, fixed := t.link.Info().Addrs[0], t.info.Fixed
	validMTU := func(mtu int) bool { return slices.Contains([]int{256, 512, 1024, 2048, 4096}, mtu) }
	switch _, ok := t.path(peer.Is6()); {
	case !ok:
		return fmt.Errorf("the peer has the address %v, and the device none of that kind, only %v", peer, t.info.Addrs)
	case !validMTU(t.info.MTU) || !validMTU(t.pathMTU()):
		return fmt.Errorf("the device has the MTU %d and would use %d: a path MTU is 256, 512, 1024, 2048 or 4096", t.info.MTU, t.pathMTU())
	case !t.info.Has(protocol.HasRC) && !t.info.Has(protocol.HasUC) && !t.info.Has(protocol.HasUD):
		return errors.New(`the agent declares no transport: add "rc", "uc" or "ud" to its abilities`)
	case fixed.Mask&(verbs.AttrState|verbs.AttrPath) != 0:
		return errors.New(`the agent declares a fixed "state" or "path": leave those out`)
	case t.info.ReactionTime > protocol.Duration(time.Hour):
		return errors.New("the agent declares a reaction time of more than an hour")
	}
	return nil
}

func (t *Target) pathMTU() int {
	attr := verbs.QPAttr{MTU: MTU}
	t.info.Fixed.Apply(&attr)
	return attr.MTU
}

// Close releases the agent and the peer's link.
func (t *Target) Close() error {
	err := errors.Join(t.agent.Close(), t.link.Close())
	if t.own != nil {
		err = errors.Join(err, t.own.Close())
	}
	return err
}

// TargetInfo says what was tested.
type TargetInfo struct {
	Device string `json:"device"`           // such as "rxe0"
	Driver string `json:"driver"`           // "softrdma", "rxe" or a kernel module's name
	Kernel string `json:"kernel,omitempty"` // the release, for a device of the system
}

// String gives the three in one line.
func (i TargetInfo) String() string {
	text := i.Device
	if software := strings.TrimSpace(i.Driver + " " + i.Kernel); software != "" {
		text += " (" + software + ")"
	}
	return printable.Text(text)
}

// Info says what the target is.
func (t *Target) Info() TargetInfo {
	return TargetInfo{t.info.Name, t.info.Driver, t.info.Kernel}
}

// number returns a number that no recent case has used, and that suits a QP.
func (t *Target) number() uint32 {
	t.serial++
	return 0x100000 | t.serial&0xfffff
}

// path returns the way from the device to the peer's first address of a
// family, starting at the device's address that is most like it.
func (t *Target) path(ipv6 bool) (path verbs.Path, ok bool) {
	for _, peer := range t.link.Info().Addrs {
		if peer.Is6() != ipv6 {
			continue
		}
		for bits := peer.BitLen(); bits >= 0; bits-- {
			subnet, _ := peer.Prefix(bits)
			for _, own := range t.info.Addrs {
				if own = own.Unmap(); subnet.Contains(own) {
					return verbs.Path{Dst: peer, Src: own}, true
				}
			}
		}
	}
	return path, false
}
