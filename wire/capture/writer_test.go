package capture_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"

	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

var epoch = time.Unix(1_700_000_000, 123_456_789)

func packet(from, to string, op wire.Opcode, psn wire.PSN, payload string) []byte {
	p := wire.Packet{Payload: []byte(payload)}
	p.IP = wire.IP{Src: netip.MustParseAddr(from), Dst: netip.MustParseAddr(to), HopLimit: 64, SrcPort: 49152}
	p.BTH = wire.BTH{Opcode: op, PKey: wire.DefaultPKey, DestQP: 17, PSN: psn, AckReq: op.Has(wire.IsRequest)}
	p.AETH = wire.AETH{Syndrome: wire.Ack, MSN: 1}
	return p.Append(nil)
}

type recorded struct {
	dir    wire.Direction
	packet []byte
	note   string
}

// fixture is what testdata/format-1.pcapng holds, a millisecond apart.
var fixture = []recorded{
	{wire.Outbound, packet("198.18.0.1", "198.18.0.2", wire.RCSendOnly, 100, "hello"), "fault: drop (drop,nth=1)"},
	{wire.Outbound, packet("198.18.0.1", "198.18.0.2", wire.RCSendOnly, 100, "hello"), ""},
	{wire.Inbound, packet("198.18.0.2", "198.18.0.1", wire.RCAck, 100, ""), ""},
	{wire.Inbound, packet("fd00:18::2", "fd00:18::1", wire.UCSendOnly, 7, "six"), "refused: unknown_qp"},
}

func recordFixture(w *capture.Writer) {
	for i, r := range fixture {
		w.Record(epoch.Add(time.Duration(i)*time.Millisecond), r.dir, r.packet, r.note)
	}
}

// A change to these bytes needs a new FormatVersion and a new file beside the old one.
func TestWriterKeepsItsFormat(t *testing.T) {
	var out bytes.Buffer
	w := capture.NewWriter(&out)
	recordFixture(w)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile("testdata/format-1.pcapng")
	if err != nil || !bytes.Equal(out.Bytes(), want) {
		t.Fatalf("the output differs from testdata/format-1.pcapng (%v)", err)
	}
}

func countWithGopacket(t *testing.T, file []byte) (n int) {
	t.Helper()
	r, err := pcapgo.NewNgReader(bytes.NewReader(file), pcapgo.DefaultNgReaderOptions)
	for err == nil {
		if _, _, err = r.ReadPacketData(); err == nil {
			n++
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return n
}

func TestFileIsWholeWithoutClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "crash.pcapng")
	w, err := capture.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for want := 0; want <= 2*len(fixture); want += len(fixture) {
		file, _ := os.ReadFile(path)
		if got := countWithGopacket(t, file); got != want {
			t.Fatalf("%d packets, want %d", got, want)
		}
		recordFixture(w)
		w.Flush()
	}
}

func TestConcurrentRecording(t *testing.T) {
	var out bytes.Buffer
	w := capture.NewWriter(&out)
	var devices sync.WaitGroup
	for range 4 {
		devices.Go(func() {
			for range 500 {
				recordFixture(w)
			}
			w.Flush()
		})
	}
	devices.Wait()
	if got, want := countWithGopacket(t, out.Bytes()), 4*500*len(fixture); got != want {
		t.Fatalf("%d packets, want %d", got, want)
	}
}

func TestRecordAllocatesNothing(t *testing.T) {
	w := capture.NewWriter(io.Discard)
	huge := make([]byte, 1<<17)
	if n := testing.AllocsPerRun(100, func() {
		recordFixture(w)
		w.Record(epoch, wire.Inbound, huge, "")
	}); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

type fullDisk struct{ writes int }

func (d *fullDisk) Write([]byte) (int, error) {
	d.writes++
	return 0, syscall.ENOSPC
}

func TestWriteErrorIsReportedOnce(t *testing.T) {
	var disk fullDisk
	var reports []error
	w := capture.NewWriter(&disk)
	w.OnError = func(error) { reports = append(reports, w.Close()) }
	for range 3 {
		recordFixture(w)
		w.Flush()
	}
	if err := w.Close(); !errors.Is(err, syscall.ENOSPC) || len(reports) != 1 || disk.writes != 1 {
		t.Fatalf("Close: %v, after %d writes and the reports %v", err, disk.writes, reports)
	}
}

func TestCreateFailsEarly(t *testing.T) {
	if _, err := capture.Create(filepath.Join(t.TempDir(), "missing", "x")); !errors.Is(err, os.ErrNotExist) {
		t.Fatal(err)
	}
}
