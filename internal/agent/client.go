package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
)

// A Client is a [protocol.Agent] at the other end of a connection.
type Client struct {
	conn *stream
	info protocol.Info

	// Patience is how long a call may take, or 0 for any time.
	Patience time.Duration
}

// Connect greets the agent. It takes the connection over, and closes it if it fails.
func Connect(ctx context.Context, conn net.Conn, token string) (*Client, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	c := &Client{conn: newStream(conn), Patience: callTime}
	if err := c.greet(token); err != nil {
		conn.Close()
		return nil, fmt.Errorf("the agent at %v: %w", conn.RemoteAddr(), err)
	}
	c.conn.limit = maxMessage
	return c, nil
}

func (c *Client) greet(token string) error {
	g, err := receive[greeting](c.conn, handshakeTime)
	if err != nil {
		return fmt.Errorf("no greeting came: is that 'softrdma agent'? %w", err)
	}
	if g.Agent != protocol.Version {
		return fmt.Errorf("it speaks version %d, and this program %d: update the older end", g.Agent, protocol.Version)
	}
	h := hello{Suite: protocol.Version}
	if g.Challenge != "" {
		h.Proof = prove(token, g.Challenge)
	}
	if err := send(c.conn, &h); err != nil {
		return err
	}
	w, err := receive[welcome](c.conn, handshakeTime)
	if err != nil {
		return err
	}
	if w.Error != "" {
		return fmt.Errorf("it refuses: %q", w.Error)
	}
	if w.Info == nil {
		return errors.New(`its welcome has no "info"`)
	}
	c.info = *w.Info
	return nil
}

// Info describes the agent's device.
func (c *Client) Info() protocol.Info { return c.info }

// Call sends a call and waits for its reply. The end of the context closes the connection.
func (c *Client) Call(ctx context.Context, call *protocol.Call) (reply *protocol.Reply, err error) {
	defer context.AfterFunc(ctx, func() { c.conn.Close() })()
	if err = send(c.conn, call); err == nil {
		reply, err = receive[protocol.Reply](c.conn, c.Patience)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed):
		return nil, fmt.Errorf("it has stopped, or its machine has, during the call %s", call.Verb)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("no reply to the call %s came in %v: if the device is a slow simulation, raise --time-scale", call.Verb, c.Patience)
	}
	return reply, err
}

// Close ends the connection, and with it a call in progress. The agent then closes the case's objects.
func (c *Client) Close() error {
	if err := c.conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
