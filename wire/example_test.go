package wire_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

func Example() {
	sent := wire.Packet{
		IP: wire.IP{Src: netip.MustParseAddr("198.18.0.1"), Dst: netip.MustParseAddr("198.18.0.2"), HopLimit: 64},
		Headers: wire.Headers{
			BTH:  wire.BTH{Opcode: wire.RCWriteOnly, PKey: wire.DefaultPKey, DestQP: 0x11, PSN: 7},
			RETH: wire.RETH{Addr: 0x1000, RKey: 0x2a, Length: 5},
		},
		Payload: []byte("hello"),
	}
	b := sent.Append(nil) // a whole IP packet, padded and sealed

	var received wire.Packet
	if err := received.Decode(b); err != nil {
		log.Fatal(err)
	}
	fmt.Println(&received)
	fmt.Println("intact:", wire.Verify(b))

	received.Payload[0] = 'j' // Payload points into b
	fmt.Println("intact:", wire.Verify(b))
	// Output:
	// RC_WRITE_ONLY qp=0x000011 psn=0x7 addr=0x1000 rkey=0x2a length=5 bytes=5
	// intact: true
	// intact: false
}

func ExamplePSN_Sub() {
	last := wire.MaxPSN
	next := last.Add(3)
	fmt.Println(next, next.Sub(last), last.Sub(next))
	// Output: 0x2 3 -3
}
