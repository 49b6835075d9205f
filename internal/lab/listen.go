package lab

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// AwaitListener waits until a TCP socket in the guest listens on the port. It makes no connection,
// since servers such as ibv_rc_pingpong accept only one.
func (l *Lab) AwaitListener(ctx context.Context, port int) error {
	stream, events, err := l.machine.ask(request{Listener: &listenerRequest{port}})
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetReadDeadline(time.Now()) })()
	switch err := events.Decode(new(event)); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("waiting for the guest to listen on port %d: %w", port, ctx.Err())
	default:
		return l.machine.lost(err)
	}
}

// listening reports, in the guest, whether a TCP socket listens on the port.
func listening(port int) bool {
	const listenState = "0A"
	suffix := fmt.Sprintf(":%04X", port)
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path)
		for row := range strings.Lines(string(table)) {
			// A number, the local address, the remote one, the state and more.
			if f := strings.Fields(row); len(f) > 3 && strings.HasSuffix(f[1], suffix) && f[3] == listenState {
				return true
			}
		}
	}
	return false
}
