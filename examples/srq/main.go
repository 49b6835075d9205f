// Srq serves many clients from one shared receive queue and one CQ.
//
// With a queue for each, 16 receive buffers a client would be 320 for these 20,
// nearly all idle. Here 16 serve them all, and one loop hears every client.
// When the buffers run out for a moment, RC makes the sender wait and try again.
//
//	go run ./examples/srq
//	go run ./examples/srq -listen -clients 2    # and twice: -connect 127.0.0.1
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs/cm"
)

const (
	buffers   = 16
	questions = 50 // from each client
)

func main() { demo.Main(server, client, 20) }

func server(ctx context.Context, n *demo.Node) error {
	shared, err := cm.NewShared(n.Device, &cm.Config{Depth: buffers})
	if err != nil {
		return err
	}
	defer shared.Close()
	listener, err := cm.Listen(n.Device, n.Server, &cm.Config{Shared: shared})
	if err != nil {
		return err
	}
	defer listener.Close()
	n.Ready()

	// The loop below learns of each connection from its messages, so accepting is all there is to do here.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for range n.Clients {
			if _, err := listener.Accept(ctx); err != nil {
				fail(err)
				return
			}
		}
	}()

	answered := 0
	for gone := 0; gone < n.Clients; {
		from, question, err := shared.Recv(ctx)
		switch {
		case errors.Is(err, io.EOF):
			gone++
			err = from.Close()
		case err == nil:
			answered++
			err = from.Send(ctx, bytes.ToUpper(question))
		}
		// A client may leave with its last answer before the ACK for that gets here.
		if err != nil && !errors.Is(err, cm.ErrDisconnected) {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	n.Printf("answered %d messages from %d clients with %d buffers", answered, n.Clients, buffers)
	return nil
}

func client(ctx context.Context, n *demo.Node) error {
	conn, err := cm.Dial(ctx, n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	for i := range questions {
		question := fmt.Appendf(nil, "question %d from %v", i, conn.LocalAddr())
		if err := conn.Send(ctx, question); err != nil {
			return err
		}
		answer, err := conn.Recv(ctx)
		if err != nil {
			return err
		}
		if !bytes.Equal(answer, bytes.ToUpper(question)) {
			return fmt.Errorf("%q was answered with %q", question, answer)
		}
	}
	return nil
}
