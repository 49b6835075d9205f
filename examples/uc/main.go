// Uc sends the same messages over RC and over UC, while one packet in twenty is lost.
//
// The only change between the two is Config.Transport. RC sends lost packets
// again. UC does not: a message that lacks any of its packets is dropped whole,
// the rest arrive intact and in order, and the sender sees every one succeed.
//
//	go run ./examples/uc
//	go run ./examples/uc -listen    # and: -connect 127.0.0.1
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
	"github.com/softrdma/softrdma/wire"
)

const (
	messages = 100
	size     = 8192 // two packets or more
)

var transports = []wire.Transport{verbs.RC, verbs.UC}

func main() { demo.Main(server, client, 1) }

func config(transport wire.Transport) *cm.Config {
	return &cm.Config{
		Transport:   transport,
		MessageSize: size,
		Depth:       messages, // UC also drops what finds no receive
		Options:     verbs.ConnectOptions{Timeout: 50 * time.Millisecond},
	}
}

func message(number int) []byte { return bytes.Repeat([]byte{byte(number)}, size) }

func client(ctx context.Context, n *demo.Node) error {
	for _, transport := range transports {
		if err := send(ctx, n, transport); err != nil {
			return err
		}
	}
	return nil
}

func send(ctx context.Context, n *demo.Node, transport wire.Transport) error {
	conn, err := cm.Dial(ctx, n.Device, n.Server, config(transport))
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := n.Device.SetFaults("drop=5%,dir=out"); errors.Is(err, errors.ErrUnsupported) {
		n.Print("no loss is added: ", err)
	} else if err != nil {
		return err
	}
	defer func() { _ = n.Device.SetFaults() }() // that ends the loss, if there is any
	for number := range messages {
		if err := conn.Send(ctx, message(number)); err != nil {
			return err
		}
	}
	n.Printf("%v: all %d sends succeeded", transport, messages)
	if transport == verbs.UC { // and this is the other thing that it gives up
		n.Printf("%v: %v", transport, conn.Read(ctx, nil, verbs.Remote{}))
	}
	return nil
}

func server(ctx context.Context, n *demo.Node) error {
	var listeners []*cm.Listener
	for _, transport := range transports {
		listener, err := cm.Listen(n.Device, n.Server, config(transport))
		if err != nil {
			return err
		}
		defer listener.Close()
		listeners = append(listeners, listener)
	}
	n.Ready()

	for i, transport := range transports {
		arrived, err := receive(ctx, listeners[i])
		if err != nil {
			return err
		}
		if transport == verbs.RC && arrived != messages {
			return fmt.Errorf("RC delivered only %d messages", arrived)
		}
		n.Printf("%v: %d of %d messages arrived, intact and in order", transport, arrived, messages)
	}
	return nil
}

func receive(ctx context.Context, listener *cm.Listener) (arrived int, err error) {
	conn, err := listener.Accept(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for last := -1; ; arrived++ {
		got, err := conn.Recv(ctx)
		switch {
		case errors.Is(err, io.EOF): // the connection manager repeats its goodbye even for UC
			return arrived, nil
		case err != nil:
			return 0, err
		case len(got) == 0 || int(got[0]) <= last || !bytes.Equal(got, message(int(got[0]))):
			return 0, fmt.Errorf("the message after number %d is damaged or out of order", last)
		}
		last = int(got[0])
	}
}
