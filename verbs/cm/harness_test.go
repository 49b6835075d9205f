package cm

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/backend/soft"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/verbs"
)

// A bench is a client and a server on an emulated network or, without its faults, on [testenv.Device].
type bench struct {
	*testing.T
	ctx            context.Context
	network        *emu.Network
	client, server *verbs.Device
	addr           netip.AddrPort
}

// got returns the value of a call that a test needs to succeed.
func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBench(t *testing.T, config emu.Config) *bench {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	config.Patience = time.Minute // however loaded the machine is
	b := &bench{T: t, ctx: ctx}
	if testenv.Device() == "" {
		b.network = got(emu.New(config))
	}
	b.client, b.server = b.device(), b.device()
	b.addr = netip.AddrPortFrom(b.server.Info().Addrs[0], 7471)
	return b
}

func (b *bench) device() *verbs.Device {
	var device *verbs.Device
	if b.network == nil {
		device = got(verbs.OpenSystem(testenv.Device()))
	} else {
		device = got(verbs.Open(got(b.network.Link()), nil))
	}
	b.Cleanup(func() { device.Close() })
	return device
}

func (b *bench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// background runs f beside the test, and returns what waits for its result.
func background[T any](f func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = f()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}

func (b *bench) dial(config *Config) func() (*Conn, error) {
	return background(func() (*Conn, error) { return Dial(b.ctx, b.client, b.addr, config) })
}

// connect returns both ends of a connection. Its listener is gone by then.
func (b *bench) connect(dial, listen *Config) (client, server *Conn) {
	l := got(Listen(b.server, b.addr, listen))
	defer l.Close()
	dialled := b.dial(dial)
	server = got(l.Accept(b.ctx))
	return got(dialled()), server
}

func (b *bench) pass(from, to *Conn, text string) {
	b.Helper()
	b.ok(from.Send(b.ctx, []byte(text)))
	if message, err := to.Recv(b.ctx); err != nil || string(message) != text {
		b.Fatalf("sent %q, received %q, %v", text, message, err)
	}
}

// expectNothingLeft lets every timer run out and looks inside both devices.
func (b *bench) expectNothingLeft() {
	b.Helper()
	if b.network == nil {
		return // a system's device cannot be looked into
	}
	b.network.Advance(time.Hour)
	for _, device := range []*verbs.Device{b.client, b.server} {
		if left := inside.Of(device).Backend().(*soft.Engine).Census(); left != (soft.Census{}) {
			b.Errorf("%v is left with %+v", device.Info().Addrs[0], left)
		}
	}
}
