package agent

import (
	"context"
	"fmt"
	"net"
)

// A Client is a [Caller] at the other end of a connection.
type Client struct {
	conn *stream
	info Info
}

// Connect greets the agent. It takes the connection over, and closes it if it fails.
func Connect(ctx context.Context, conn net.Conn, token string) (*Client, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	c := &Client{conn: newStream(conn)}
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
	if g.Agent != version {
		return fmt.Errorf("it speaks version %d, and this program %d: run one release at both ends", g.Agent, version)
	}
	if err := send(c.conn, &proof{prove(token, g.Challenge)}); err != nil {
		return err
	}
	w, err := receive[welcome](c.conn, handshakeTime)
	if err != nil {
		return err
	}
	if w.Error != "" {
		return fmt.Errorf("it refuses: %q", w.Error)
	}
	c.info = w.Info
	return nil
}

// Info describes the agent's device.
func (c *Client) Info() Info { return c.info }

// Call sends a call and waits for its reply.
func (c *Client) Call(call *Call) (*Reply, error) {
	if err := send(c.conn, call); err != nil {
		return nil, err
	}
	return receive[Reply](c.conn, callTime)
}

// Close ends the connection, and with it a call in progress. The agent then closes the case's objects.
func (c *Client) Close() error { return c.conn.Close() }
