package stream_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/netip"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/stream"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A stream across an emulated network that loses every tenth packet.
func Example() {
	network := must(emu.New(emu.Config{Seed: 1, Faults: []string{"drop=10%"}}))
	server := must(verbs.Open(must(network.Link()), nil))
	client := must(verbs.Open(must(network.Link()), nil))
	defer server.Close()
	defer client.Close()

	addr := netip.AddrPortFrom(server.Info().Addrs[0], 8080)
	listener := must(stream.Listen(server, addr, nil))
	defer listener.Close()
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		fmt.Fprintf(conn, "welcome to %v", conn.LocalAddr())
	}()

	conn := must(stream.Dial(context.Background(), client, addr, nil))
	defer conn.Close()
	fmt.Printf("%s\n", must(io.ReadAll(conn)))
	// Output: welcome to 198.18.0.1:8080
}
