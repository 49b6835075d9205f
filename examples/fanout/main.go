// Fanout sets the same value in the memory of several clients, first by WRITE and then by SEND.
//
// A connected QP has exactly one peer, whose ACKs and sequence numbers it
// tracks, and an address and key mean something on one device only. So reaching
// N clients reliably takes N connections and N copies on the wire, whichever
// operation is used. The multicast example sends one copy, and gives up reliability.
//
//	go run ./examples/fanout
//	go run ./examples/fanout -listen -clients 2    # and twice: -connect 127.0.0.1
package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

const value = "the same for all"

func main() { demo.Main(server, client, 3) }

func server(ctx context.Context, n *demo.Node) error {
	listener, err := cm.Listen(n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	defer listener.Close()
	n.Ready()

	// A WRITE needs the address and key of its target, which each client has to tell.
	conns, targets := make([]*cm.Conn, n.Clients), make([]verbs.Remote, n.Clients)
	for i := range conns {
		if conns[i], err = listener.Accept(ctx); err != nil {
			return err
		}
		defer conns[i].Close()
	}
	for i, conn := range conns {
		message, err := conn.Recv(ctx)
		if err != nil {
			return err
		}
		if _, err := binary.Decode(message, binary.BigEndian, &targets[i]); err != nil {
			return err
		}
	}

	for i, conn := range conns {
		if err := conn.Write(ctx, []byte(value), targets[i]); err != nil {
			return err
		}
	}
	// A SEND needs no address: it lands in a buffer of the client's choice, and the client is told.
	for _, conn := range conns {
		if err := conn.Send(ctx, []byte(value)); err != nil {
			return err
		}
	}
	n.Printf("%d clients took %[1]d QPs, %[1]d WRITEs and %[1]d SENDs", len(conns))
	return nil
}

func client(ctx context.Context, n *demo.Node) error {
	conn, err := cm.Dial(ctx, n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	memory, err := conn.Register(make([]byte, len(value)), verbs.LocalWrite|verbs.RemoteWrite)
	if err != nil {
		return err
	}
	target, err := binary.Append(nil, binary.BigEndian, memory.Remote(0))
	if err != nil {
		return err
	}
	if err := conn.Send(ctx, target); err != nil {
		return err
	}

	// Nothing announces the WRITE. But a connection keeps its order, so it has landed once the SEND has.
	sent, err := conn.Recv(ctx)
	if err != nil {
		return err
	}
	if written := memory.Bytes(); string(written) != value || string(sent) != value {
		return fmt.Errorf("got %q by WRITE and %q by SEND", written, sent)
	}
	n.Printf("got %q by WRITE and by SEND", value)
	return conn.Wait(ctx)
}
