package stream

import (
	"cmp"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/inside"
)

// linger bounds the wait of Close, for a peer whose device answers and whose program has stopped.
const linger = 30 * time.Second

// CloseWrite ends this side's stream, so that the peer reads [io.EOF] after what has been written.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	c.ending = true
	c.transmit()
	c.changed.All()
	return nil
}

// Close ends the stream, waits until the peer's device has what was written, and
// disconnects. It fails if that data may not have arrived, unless the peer has closed first.
//
// In a synctest bubble Close leaves that wait to the device, whose own Close waits for it, if the peer has
// all the data already or if Close interrupts a Read or Write. Callers such as net/http close with a mutex
// held, and a goroutine that waited for that mutex would stop the bubble's clock.
func (c *Conn) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil
	}
	c.closed, c.ending = true, true
	c.transmit()
	c.changed.All()
	mayLeave := c.broken == nil && (c.acked == c.written || c.calls > 0)
	c.mu.Unlock()
	if mayLeave && inside.Of(c.pd.Device()).Linger(func() { _ = c.finish() }) {
		return nil
	}
	return c.finish()
}

// finish waits until the peer's device has the end of the stream, and disconnects.
func (c *Conn) finish() error {
	c.mu.Lock()
	giveUp := time.Now().Add(linger)
	for !c.endAcked && c.broken == nil && time.Now().Before(giveUp) {
		c.sleep(giveUp)
	}
	var lost error
	if c.acked < c.written && !errors.Is(c.broken, syscall.ECONNRESET) {
		lost = c.opError("close", cmp.Or(c.broken, os.ErrDeadlineExceeded))
	}
	c.mu.Unlock()
	return cmp.Or(lost, c.abort())
}

// abort disconnects at once.
func (c *Conn) abort() error {
	err := c.release()
	<-c.stopped
	return err
}
