package udp_test

import (
	"fmt"
	"log"
	"time"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/udp"
)

// Most programs only hand the link to a device. This one sends a packet to itself.
func Example() {
	link, err := udp.Open(udp.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer link.Close()

	info := link.Info()
	packet := wire.Packet{
		IP:      wire.IP{Src: info.Addrs[0], Dst: info.Addrs[0], SrcPort: info.SrcPort, HopLimit: 64},
		Payload: []byte("hello"),
	}
	if err := link.Send([][]byte{packet.Append(nil)}); err != nil {
		panic(err)
	}

	arrived := make([][]byte, 1)
	for n := 0; n == 0; {
		link.Wait(time.Second)
		if n, err = link.Receive(arrived); err != nil {
			panic(err)
		}
	}
	if wire.RecoverID(arrived[0]) && packet.Decode(arrived[0]) == nil {
		fmt.Printf("%s\n", packet.Payload)
	}
	// Output: hello
}
