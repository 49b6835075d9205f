package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// capturedMADs returns the payloads for QP 1 in the captures of rxe that match a pattern.
func capturedMADs(t testing.TB, pattern string) (mads [][]byte) {
	const fileHeader, recordHeader, ethernet = 24, 16, 14
	names, _ := filepath.Glob(filepath.Join("testdata", "rxe", pattern+".pcap"))
	for _, name := range names {
		b, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for b = b[fileHeader:]; len(b) > 0; {
			end := recordHeader + int(binary.LittleEndian.Uint32(b[8:]))
			var p Packet
			if p.Decode(b[recordHeader+ethernet:end]) == nil && p.DestQP == ManagementQPN {
				mads = append(mads, p.Payload)
			}
			b = b[end:]
		}
	}
	return mads
}

func TestCMCapturesRoundTrip(t *testing.T) {
	seen := map[CMKind]bool{}
	for _, mad := range capturedMADs(t, "*") {
		var m CMMessage
		if err := m.Decode(mad); err != nil {
			t.Fatal(err)
		}
		seen[m.Kind] = true
		if got := m.Append(nil); !bytes.Equal(got, mad) {
			t.Errorf("%v:\n got %x\nwant %x", &m, got, mad)
		}
		if m.MAD != CMHeader(m.Kind, m.TID) {
			t.Errorf("%v has the header %+v", &m, m.MAD)
		}
		if m.Kind == CMReq || m.Kind == CMSIDRReq {
			var h CMAddressing
			rest, err := h.Decode(m.Private)
			if got := append(h.Append(nil), rest...); err != nil || !bytes.Equal(got, m.Private) {
				t.Errorf("%v: addressing %+v, %v, encodes as %x", &m, h, err, got)
			}
		}
	}
	if len(seen) != 8 {
		t.Errorf("the captures hold %v, want every kind but the MRA", seen)
	}
}

func TestCMFieldsOfRping(t *testing.T) {
	mads := capturedMADs(t, "cm-rping")
	client, server := netip.MustParseAddr("198.18.0.3"), netip.MustParseAddr("198.18.0.2")
	addressing := CMAddressing{Src: netip.AddrPortFrom(client, 0xeb76), Dst: server}
	for i, want := range []CMMessage{{
		MAD: CMHeader(CMReq, 0x23d0ce203), LocalID: 0x03e20c3d, Service: PortSpaceTCP.Service(7174), PKey: DefaultPKey,
		QPN: 0x19, GUID: 0xfffe000003, StartPSN: 0xcf6cca, ResponderResources: 1, InitiatorDepth: 1, RNRRetry: 7,
		Transport: RC, MTU: 5, Retry: 7, RemoteTimeout: 20, LocalTimeout: 20, MaxRetries: 15,
		Path:    CMPath{LocalLID: 0xffff, RemoteLID: 0xffff, Local: client, Remote: server, FlowLabel: 0xc9f50, HopLimit: 64, AckTimeout: 17},
		Private: append(addressing.Append(nil), make([]byte, 56)...),
	}, {
		MAD: CMHeader(CMRep, 0x23d0ce203), LocalID: 0xfbee9619, RemoteID: 0x03e20c3d, QPN: 0x19, GUID: 0xfffe000002,
		StartPSN: 0xcd6694, ResponderResources: 1, InitiatorDepth: 1, RNRRetry: 7, AckDelay: 15, Private: make([]byte, 196),
	}} {
		var got CMMessage
		if err := got.Decode(mads[i]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v:\n got %#v\nwant %#v", err, got, want)
		}
	}
}

func TestCMBodiesThatNoCaptureHas(t *testing.T) {
	for _, c := range []struct {
		m    CMMessage
		want string
	}{
		{CMMessage{MAD: CMHeader(CMMRA, 0), LocalID: 1, RemoteID: 2, About: AboutRep, ServiceTimeout: 24, Private: []byte("hi")},
			"\x00\x00\x00\x01\x00\x00\x00\x02\x40\xc0hi"},
		{CMMessage{MAD: CMHeader(CMRej, 0), LocalID: 1, RemoteID: 2, About: AboutOther, Reason: RejectTimeout, Info: []byte("guid")},
			"\x00\x00\x00\x01\x00\x00\x00\x02\x80\x08\x00\x04guid"},
	} {
		if got := bytes.TrimRight(c.m.Append(nil)[madHeaderLen:], "\x00"); string(got) != c.want {
			t.Errorf("%v: got %x, want %x", &c.m, got, c.want)
		}
	}
}

func TestCMInWords(t *testing.T) {
	var m CMMessage
	for i, want := range []string{
		"REQ id=0x2e20c3d tcp/7174 RC qp=0x00001a psn=0xc0ddc4",
		"REJ id=0x0 peer=0x2e20c3d: nothing listens on that port (reason 8)",
		"SIDR_REQ id=0x1e20c3d udp/7174",
		"SIDR_REP id=0x1e20c3d qp=0x00001a qkey=0x1234567: found",
	} {
		if err := m.Decode(capturedMADs(t, "cm-[rs][ei]*")[i]); err != nil || m.String() != want {
			t.Errorf("got %q, %v; want %q", &m, err, want)
		}
	}
	if err := m.Decode(make([]byte, MADLen)); !errors.Is(err, ErrNotCM) {
		t.Errorf("another class decodes with %v", err)
	}
}

func FuzzCMMessage(f *testing.F) {
	for _, mad := range capturedMADs(f, "*") {
		f.Add(mad)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var m, again CMMessage
		if m.Decode(b) != nil {
			return
		}
		if err := again.Decode(m.Append(nil)); err != nil || !reflect.DeepEqual(m, again) || m.String() == "" {
			t.Fatalf("%#v came back as %#v, %v", m, again, err)
		}
		var h, h2 CMAddressing
		if _, err := h.Decode(m.Private); err == nil {
			if _, err := h2.Decode(h.Append(nil)); err != nil || h != h2 {
				t.Fatalf("%v came back as %v, %v", h, h2, err)
			}
		}
	})
}
