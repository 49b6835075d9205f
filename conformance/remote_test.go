package conformance

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

const token = "sixteen or more characters"

func socket(t *testing.T) *udp.Link {
	t.Helper()
	link, err := udp.Open(udp.Config{})
	if err != nil {
		t.Skipf("this test needs two free loopback addresses: %v", err)
	}
	return link
}

func softDevice(t *testing.T) *verbs.Device {
	t.Helper()
	device, err := verbs.Open(socket(t), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { device.Close() })
	return device
}

// serve starts an agent on loopback, and returns a way to connect to it and a way to stop it.
func serve(t *testing.T) (dial func() net.Conn, stop func()) {
	device := softDevice(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- Serve(ctx, listener, device, token) }()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}, stop
}

func remote(t *testing.T, conn net.Conn) *Target {
	t.Helper()
	target, err := Remote(t.Context(), conn, token, socket(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { target.Close() })
	return target
}

// sample has a case for each call of the agent.
const sample = `^(responder/(send/solicited|duplicate/write|access/closed)|requester/atomic/.*|header/icrc/payload|ud/send|srq/limit|window/bind|` +
	`cm/(passive/(psns|refused)|active/psns))$`

func TestLocalInWallTime(t *testing.T) {
	target, err := Local(softDevice(t), socket(t))
	if err != nil {
		t.Fatal(err)
	}
	defer target.Close()
	allPass(t, run(t, target, nil, matching(sample)...))
}

func TestAnAgentOutlivesBadCallers(t *testing.T) {
	dial, _ := serve(t)
	for _, wrong := range []string{"", token + "!"} {
		if _, err := Remote(t.Context(), dial(), wrong, socket(t)); err == nil || !strings.Contains(err.Error(), "token is wrong") {
			t.Errorf("with the token %q: %v", wrong, err)
		}
	}
	for _, garbage := range []string{"GET / HTTP/1.1\r\n\r\n", strings.Repeat("x", 1<<17)} {
		conn := dial()
		_, _ = io.WriteString(conn, garbage) // the agent may hang up first
		if said, _ := io.ReadAll(conn); strings.Contains(string(said), "info") {
			t.Errorf("the agent said %s", said)
		}
		conn.Close()
	}
	silent := dial()
	defer silent.Close()
	for range 2 {
		target := remote(t, dial())
		allPass(t, run(t, target, nil, matching(sample)...))
		target.Close()
	}
}

func TestAnAgentServesOneCallerAtATime(t *testing.T) {
	t.Parallel() // it waits for the first to leave
	dial, _ := serve(t)
	remote(t, dial())
	if _, err := Remote(t.Context(), dial(), token, socket(t)); err == nil || !strings.Contains(err.Error(), "busy") {
		t.Errorf("a second caller: %v", err)
	}
}

func TestALostAgentEndsTheRun(t *testing.T) {
	dial, stop := serve(t)
	report, err := remote(t, dial()).Run(t.Context(), Cases(), &Options{Progress: func(Result) { stop() }})
	if err == nil || !strings.Contains(err.Error(), "lost the agent") || report.Count(Fail) > 0 {
		t.Errorf("got %v and %+v", err, report)
	}
}
