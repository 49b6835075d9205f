package cm_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A client and a server on an emulated network.
func Example() {
	ctx := context.Background()
	network := must(emu.New(emu.Config{}))
	server := must(verbs.Open(must(network.Link()), nil))
	client := must(verbs.Open(must(network.Link()), nil))
	defer server.Close()
	defer client.Close()

	addr := netip.AddrPortFrom(server.Info().Addrs[0], 7471)
	listener := must(cm.Listen(server, addr, nil))
	go func() {
		conn := must(listener.Accept(ctx))
		defer conn.Close()
		if err := conn.Send(ctx, append([]byte("hello, "), must(conn.Recv(ctx))...)); err != nil {
			log.Print(err)
		}
	}()

	conn := must(cm.Dial(ctx, client, addr, nil))
	defer conn.Close()
	if err := conn.Send(ctx, []byte("RDMA")); err != nil {
		log.Print(err)
		return
	}
	fmt.Printf("%s\n", must(conn.Recv(ctx)))
	_, err := conn.Recv(ctx)
	fmt.Println(err)

	_, err = cm.Dial(ctx, client, netip.AddrPortFrom(addr.Addr(), 9), nil)
	fmt.Println(err)
	// Output:
	// hello, RDMA
	// EOF
	// dial 198.18.0.1:9: rejected: nothing listens on that port (reason 8)
}
