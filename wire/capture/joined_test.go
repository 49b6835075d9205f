package capture_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/wire/capture"
)

func recordsOf(t *testing.T, file []byte) (records []capture.Record) {
	t.Helper()
	r, err := capture.NewReader(bytes.NewReader(file))
	for err == nil {
		var record *capture.Record
		if record, err = r.Next(); err == nil {
			records = append(records, *record)
			records[len(records)-1].Data = bytes.Clone(record.Data)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return records
}

func bothFormats(t *testing.T) (pcap, pcapng []byte) {
	t.Helper()
	pcap, err := os.ReadFile("../testdata/rxe/rc-ack-lost.pcap")
	if err == nil {
		pcapng, err = os.ReadFile("testdata/format-1.pcapng")
	}
	if err != nil {
		t.Fatal(err)
	}
	return pcap, pcapng
}

func TestFilesJoinedByCat(t *testing.T) {
	const header = 24
	pcap, pcapng := bothFormats(t)
	a, b := recordsOf(t, pcap), recordsOf(t, pcapng)
	got := recordsOf(t, slices.Concat(pcap, pcap[:header], pcap, pcapng, pcap, pcap[:header]))
	if want := slices.Concat(a, a, b, a); !reflect.DeepEqual(got, want) {
		t.Errorf("%d records, which differ from the %d of the parts", len(got), len(want))
	}
}

func TestRewriterKeepsTheRecords(t *testing.T) {
	pcap, pcapng := bothFormats(t)
	want := slices.Concat(recordsOf(t, pcap), recordsOf(t, pcapng))
	var file bytes.Buffer
	w := capture.NewRewriter(&file, "test")
	for i := range want {
		r := &want[i]
		if w.Write("eth0", r, "added"); r.Comment == "" {
			r.Comment = "added"
		}
		if r.LinkType != want[0].LinkType {
			r.Interface = 1
		}
	}
	if err := w.Flush(); err != nil || !reflect.DeepEqual(recordsOf(t, file.Bytes()), want) {
		t.Errorf("the records differ, or: %v", err)
	}
}

func TestEachSectionNamesItsApplication(t *testing.T) {
	var file bytes.Buffer
	applications := []string{"first", "the second"}
	for _, name := range applications {
		w := capture.NewRewriter(&file, name)
		if w.Write("", &capture.Record{LinkType: 1, Data: []byte{1}, Length: 1}); w.Flush() != nil {
			t.Fatal("cannot write")
		}
	}
	r, err := capture.NewReader(&file)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range applications {
		if _, err := r.Next(); err != nil || r.Application() != want {
			t.Errorf("got %q and %v, want %q", r.Application(), err, want)
		}
	}
}
