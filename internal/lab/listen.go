package lab

import (
	"context"
	"fmt"
)

// AwaitListener waits until a TCP socket in the guest listens on the port. It makes no connection,
// since servers such as ibv_rc_pingpong accept only one.
func (l *Lab) AwaitListener(ctx context.Context, port int) error {
	const listening = "0A"
	script := fmt.Sprintf(`until grep -Eq '^ *[0-9]+: [0-9A-F]+:%04X [0-9A-F:]+ %s' /proc/net/tcp /proc/net/tcp6; do sleep 0.05; done`,
		port, listening)
	if err := l.Shell(ctx, script).Run(); err != nil {
		return fmt.Errorf("waiting for the guest to listen on port %d: %w", port, err)
	}
	return nil
}
