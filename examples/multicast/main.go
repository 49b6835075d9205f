// Multicast gives several clients the same value with one UD SEND.
//
// The network makes the copies. The price, beside the fanout example: there is
// no WRITE, a message is one packet, and nothing is acknowledged or sent again.
// A program that must know who got it has to ask, as this one does over RC.
//
//	go run ./examples/multicast
//	go run ./examples/multicast -listen -clients 2    # and twice: -connect 127.0.0.1
package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs/cm"
)

const value = "the same for all"

var group = netip.MustParseAddr("239.18.0.1")

func main() { demo.Main(server, client, 3) }

func server(ctx context.Context, n *demo.Node) error {
	listener, err := cm.Listen(n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	defer listener.Close()
	n.Ready()

	// A datagram reaches only those who have joined by then. Each client connects once it has.
	conns := make([]*cm.Conn, n.Clients)
	for i := range conns {
		if conns[i], err = listener.Accept(ctx); err != nil {
			return err
		}
		defer conns[i].Close()
	}

	all, err := cm.Join(ctx, n.Device, group, nil)
	if err != nil {
		return err
	}
	defer all.Close()
	if err := all.Send(ctx, []byte(value)); err != nil {
		return err
	}

	for _, conn := range conns {
		if heard, err := conn.Recv(ctx); err != nil || string(heard) != value {
			return errors.Join(fmt.Errorf("%v did not get the datagram", conn.RemoteAddr()), err)
		}
		if err := conn.Wait(ctx); err != nil {
			return err
		}
	}
	n.Printf("%d clients took 1 SEND", len(conns))
	return nil
}

func client(ctx context.Context, n *demo.Node) error {
	all, err := cm.Join(ctx, n.Device, group, nil)
	if err != nil {
		return err
	}
	defer all.Close()
	conn, err := cm.Dial(ctx, n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	defer conn.Close()

	// A lost datagram never comes, so the wait needs an end.
	wait, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	heard, err := all.Recv(wait)
	if err != nil {
		return fmt.Errorf("no datagram for %v: %w", group, err)
	}
	n.Printf("got %q by multicast", heard)
	return conn.Send(ctx, heard)
}
