package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// cmPatience is generous because markers say nothing of how far a connection manager's own threads have come.
const cmPatience = 15 * time.Second

// AppConfig describes an application of the device's connection manager.
type AppConfig struct {
	Datagram bool   // use UD and its lookups, and not RC
	IPv6     bool   // as in [Setup]
	Private  []byte // for the request or the acceptance
	Hold     bool   // a listener leaves requests unanswered, until [App.Reject]
}

// An App is an application that listens or dials through the device's
// connection manager. An [Exchange] is the peer's side.
type App struct {
	t       *T
	handle  protocol.Handle
	config  AppConfig
	path    verbs.Path
	service wire.ServiceID
}

func (t *T) newApp(verb protocol.Verb, config AppConfig, port uint16) *App {
	t.Needs(protocol.HasCM)
	t.needsIf(config.Datagram, protocol.HasUD)
	t.needsIf(!config.Datagram, protocol.HasRC)
	t.Allow(cmPatience)
	path := t.setup(wire.UD, []func(*Setup){func(s *Setup) { s.IPv6 = s.IPv6 || config.IPv6 }}).Path
	app := protocol.App{Addr: path.Src, Private: config.Private, Hold: config.Hold}
	if verb == protocol.VerbDial {
		app.Peer, app.Port = path.Dst, port
	}
	space := wire.PortSpaceTCP
	if config.Datagram {
		app.Transport, space = protocol.Transport(wire.UD), wire.PortSpaceUDP
	}
	t.note(atAgent, "%s", verb)
	made := t.call(protocol.Call{Verb: verb, App: &app})
	return &App{t, made.Object, config, path, space.Service(port | made.Port)}
}

// Listen starts an application that accepts every request, on a port of its own.
func (t *T) Listen(config AppConfig) *App { return t.newApp(protocol.VerbListen, config, 0) }

// Dial starts an application that connects to the peer, and returns the exchange to which its request will come.
func (t *T) Dial(config AppConfig) (*App, *Exchange) {
	app := t.newApp(protocol.VerbDial, config, 0x8000|uint16(t.target.number()))
	x := app.Exchange()
	x.passive = true
	return app, x
}

func describeNotice(n protocol.Notice) string {
	switch {
	case n.Text != "":
		return fmt.Sprintf("%s: %s", n.Kind, n.Text)
	case n.Kind == protocol.NoticeRejected:
		return fmt.Sprintf("%s: %v", n.Kind, wire.RejectReason(n.Reason))
	}
	return string(n.Kind)
}

func (a *App) concerns(n protocol.Notice) bool { return n.Object == a.handle }

// expect claims the next notice, whose data must start with the given bytes.
func (a *App) expect(kind protocol.NoticeKind, data []byte) protocol.Notice {
	t := a.t
	came := func() bool { return slices.ContainsFunc(t.notices, a.concerns) }
	t.Require(t.await(func() bool { return came() || t.poll() && came() }), "expected the application to be told %q, saw nothing", kind)
	i := slices.IndexFunc(t.notices, a.concerns)
	n := t.notices[i]
	t.notices = slices.Delete(t.notices, i, i+1)
	t.Require(n.Kind == kind, "expected the application to be told %q, saw %q", kind, describeNotice(n))
	t.Require(bytes.HasPrefix(n.Data, data), "expected the application to get the bytes that were sent, saw others")
	return n
}

// ExpectRequest waits for a listener that holds requests to see one, with private data that starts so.
func (a *App) ExpectRequest(private []byte) { a.expect(protocol.NoticeRequested, private) }

// ExpectConnected waits for a connection, with the peer's private data starting so.
func (a *App) ExpectConnected(private []byte) { a.expect(protocol.NoticeConnected, private) }

// ExpectRejected waits for a dial to be refused, with private data that starts so, and returns the reason.
func (a *App) ExpectRejected(private []byte) wire.RejectReason {
	return wire.RejectReason(a.expect(protocol.NoticeRejected, private).Reason)
}

// ExpectMessage waits for a SEND to reach the application's first connection.
func (a *App) ExpectMessage(data []byte) {
	n := len(a.expect(protocol.NoticeReceived, data).Data)
	a.t.Require(n == len(data), "expected a message of %d bytes, saw %d", len(data), n)
}

// ExpectDisconnected waits for the application to hear that the peer has disconnected.
func (a *App) ExpectDisconnected() { a.expect(protocol.NoticeDisconnected, nil) }

// ExpectNothing requires that the application has been told no more.
func (a *App) ExpectNothing() {
	a.t.quietApps()
	if i := slices.IndexFunc(a.t.notices, a.concerns); i >= 0 {
		a.t.Failf("expected the application to be told nothing, saw %q", describeNotice(a.t.notices[i]))
	}
}

// quietApps is quiet for applications, which take one step at each poll.
func (t *T) quietApps() {
	for range 2 {
		t.quiet()
		t.poll()
	}
	t.Settle()
}

// Send posts a SEND on the application's first connection.
func (a *App) Send(data []byte) {
	a.t.Needs(protocol.CanSend)
	a.do(protocol.VerbMessage, data, "post a SEND")
}

// Reject refuses the oldest request that a listener holds.
func (a *App) Reject(private []byte) { a.do(protocol.VerbReject, private, "reject") }

// Close has the application disconnect, and give up all that it has begun.
func (a *App) Close() { a.do(protocol.VerbClose, nil, "close") }

func (a *App) do(verb protocol.Verb, data []byte, text string) {
	a.t.note(atAgent, "%s", text)
	a.t.call(protocol.Call{Verb: verb, Object: a.handle, Data: data})
}

// Path returns the way from the application's address to the peer's.
func (a *App) Path() verbs.Path { return a.path }
