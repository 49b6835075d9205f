package capture_test

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

var complete = gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}

// Each packet of rxe is taken apart and built again, and must get rxe's own ICRC.
func TestLayersRebuildRxePackets(t *testing.T) {
	paths, _ := filepath.Glob("../testdata/rxe/*.pcap")
	messages := 0
	for _, path := range paths {
		records, _ := readAll(bytes.NewReader(readFile(t, path)))
		for i, record := range records {
			packet := gopacket.NewPacket(record.Data, layers.LayerTypeEthernet, gopacket.Default)
			roce, ok := packet.Layer(capture.LayerTypeRoCE).(*capture.RoCE)
			if !ok || packet.ErrorLayer() != nil {
				t.Fatalf("%s, frame %d: %v", path, i+1, packet)
			}
			var payload gopacket.SerializableLayer = gopacket.Payload(roce.Payload)
			if cm, ok := packet.Layer(capture.LayerTypeCM).(*capture.CM); ok {
				payload = cm
				messages++
			}
			rebuilt, out := capture.RoCE{Headers: roce.Headers}, gopacket.NewSerializeBuffer()
			rebuilt.SetLayersForICRC(packet.NetworkLayer().(gopacket.SerializableLayer), packet.TransportLayer().(*layers.UDP))
			err := gopacket.SerializeLayers(out, complete, &rebuilt, payload)
			if err != nil || !bytes.Equal(out.Bytes(), packet.TransportLayer().LayerPayload()) {
				t.Fatalf("%s, frame %d: ICRC %#x, want %#x (%v)", path, i+1, rebuilt.ICRC, roce.ICRC, err)
			}
		}
	}
	if messages == 0 {
		t.Error("no CM message was decoded")
	}
}

func TestRoCEv1WithADecodingParser(t *testing.T) {
	grh := capture.GRH{HopLimit: 1, Src: netip.MustParseAddr("198.18.0.1"), Dst: netip.MustParseAddr("fe80::2")}
	var roce capture.RoCE
	roce.BTH = wire.BTH{Opcode: wire.RCSendOnly, DestQP: 17, PSN: 5}
	roce.SetLayersForICRC(&grh, nil)
	ethernet := layers.Ethernet{SrcMAC: make([]byte, 6), DstMAC: make([]byte, 6), EthernetType: 0x8915}
	out := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(out, complete, &ethernet, &grh, &roce, gopacket.Payload("hello")); err != nil {
		t.Fatal(err)
	}
	var (
		gotGRH  capture.GRH
		gotRoCE capture.RoCE
		payload gopacket.Payload
		decoded []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &ethernet, &gotGRH, &gotRoCE, &payload)
	err := parser.DecodeLayers(append(out.Bytes(), "trailer"...), &decoded)
	if err != nil || gotGRH.Src != grh.Src || gotRoCE.Headers != roce.Headers || gotRoCE.ICRC != roce.ICRC || string(payload) != "hello" {
		t.Fatalf("%v: %+v, %+v, %q", err, gotGRH, gotRoCE, payload)
	}
}

func TestICRCNeedsTheOuterLayers(t *testing.T) {
	if err := gopacket.SerializeLayers(gopacket.NewSerializeBuffer(), complete, new(capture.RoCE)); err == nil {
		t.Fatal("no error")
	}
}

func FuzzLayers(f *testing.F) {
	f.Add(fixture[0].packet[28:])
	f.Fuzz(func(_ *testing.T, data []byte) {
		for _, first := range []gopacket.LayerType{capture.LayerTypeRoCE, capture.LayerTypeGRH, capture.LayerTypeCM} {
			_ = gopacket.NewPacket(data, first, gopacket.DecodeOptions{SkipDecodeRecovery: true}).String()
		}
	})
}
