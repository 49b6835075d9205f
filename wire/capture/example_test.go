package capture_test

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

// Build a packet with gopacket, record it, read it back and decode it.
func Example() {
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP,
		SrcIP: net.IP{198, 18, 0, 1}, DstIP: net.IP{198, 18, 0, 2},
	}
	udp := &layers.UDP{SrcPort: 49152, DstPort: wire.Port}
	roce := new(capture.RoCE)
	roce.BTH = wire.BTH{Opcode: wire.RCSendOnly, PKey: wire.DefaultPKey, DestQP: 17, PSN: 100}
	roce.SetLayersForICRC(ip, udp)
	if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
		log.Fatal(err)
	}
	built, options := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(built, options, ip, udp, roce, gopacket.Payload("hello")); err != nil {
		log.Fatal(err)
	}

	var file bytes.Buffer
	writer := capture.NewWriter(&file)
	writer.Record(time.Now(), wire.Outbound, built.Bytes(), "made by hand")
	writer.Flush()

	reader, err := capture.NewReader(&file)
	if err != nil {
		log.Fatal(err)
	}
	record, err := reader.Next()
	if err != nil {
		log.Fatal(err)
	}
	packet := gopacket.NewPacket(record.Data, layers.LayerTypeIPv4, gopacket.Default)
	got := packet.Layer(capture.LayerTypeRoCE).(*capture.RoCE)
	fmt.Printf("%v %q, %s; the ICRC is right: %v\n", got.Opcode, got.Payload, record.Comment, wire.Verify(record.Data))
	// Output: RC_SEND_ONLY "hello", made by hand; the ICRC is right: true
}
