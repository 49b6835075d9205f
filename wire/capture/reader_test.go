package capture_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/softrdma/softrdma/wire/capture"
)

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// readAll returns a nil error at a clean end.
func readAll(in io.Reader) (records []capture.Record, err error) {
	r, err := capture.NewReader(in)
	for err == nil {
		var record *capture.Record
		if record, err = r.Next(); err == nil {
			records = append(records, *record)
			records[len(records)-1].Data = bytes.Clone(record.Data)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return records, err
}

func TestFormat1StillOpens(t *testing.T) {
	records, err := readAll(iotest.OneByteReader(bytes.NewReader(readFile(t, "testdata/format-1.pcapng"))))
	if err != nil || len(records) != len(fixture) {
		t.Fatalf("%d records, %v", len(records), err)
	}
	for i, got := range records {
		want := fixture[i]
		if !got.Time.Equal(epoch.Add(time.Duration(i)*time.Millisecond)) || got.LinkType != 101 || !bytes.Equal(got.Data, want.packet) ||
			got.Comment != want.note || !got.HasDirection || got.Direction != want.dir {
			t.Errorf("record %d: %+v", i, got)
		}
	}
}

// A builder writes files that no writer at hand does.
type builder struct{ binary.AppendByteOrder }

var orders = []builder{{binary.LittleEndian}, {binary.BigEndian}}

func (b builder) words(values ...uint32) (out []byte) {
	for _, v := range values {
		out = b.AppendUint32(out, v)
	}
	return out
}

func (b builder) halves(first, second uint16) []byte {
	return b.AppendUint16(b.AppendUint16(nil, first), second)
}

func padded(b []byte) []byte { return append(b, make([]byte, -len(b)&3)...) }

func (b builder) block(kind uint32, parts ...[]byte) []byte {
	body := padded(slices.Concat(parts...))
	length := uint32(len(body) + 12)
	return slices.Concat(b.words(kind, length), body, b.words(length))
}

func (b builder) option(code uint16, value []byte) []byte {
	return padded(append(b.halves(code, uint16(len(value))), value...))
}

func (b builder) section() []byte {
	return b.block(0x0a0d0d0a, b.words(0x1a2b3c4d), b.halves(1, 0), b.words(^uint32(0), ^uint32(0)))
}

func (b builder) link(linkType uint16, options ...[]byte) []byte {
	return b.block(1, b.halves(linkType, 0), b.words(0), slices.Concat(options...))
}

func (b builder) pcap(magic, linkType uint32) []byte {
	return slices.Concat(b.words(magic), b.halves(2, 4), b.words(0, 0, 65535, linkType))
}

func zipped(b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(b)
	w.Close()
	return out.Bytes()
}

// forms each hold one record, which all read the same.
func (b builder) forms() map[string][]byte {
	data := []byte("abcde")
	packet := func(ticks uint32) []byte { return b.block(6, b.words(1, 0, ticks, 5, 9), data) }
	start := slices.Concat(b.section(), b.link(1))
	return map[string][]byte{
		"microseconds": slices.Concat(b.pcap(0xa1b2c3d4, 276), b.words(3, 5e5, 5, 9), data),
		"nanoseconds":  slices.Concat(b.pcap(0xa1b23c4d, 276|0x24000000), b.words(3, 5e8, 5, 9), data),
		"modified":     slices.Concat(b.pcap(0xa1b2cd34, 276), b.words(3, 5e5, 5, 9, 0, 0), data),
		"gzip":         zipped(slices.Concat(start, b.link(276), packet(35e5))),
		"binary clock": slices.Concat(start, b.link(276, b.option(9, []byte{0x81}), b.option(14, b.AppendUint64(nil, 2))), packet(3)),
		"obsolete":     slices.Concat(start, b.link(276), b.block(2, b.halves(1, 7), b.words(0, 35e5, 5, 9), data)),
		"huge names":   slices.Concat(start, b.block(4, make([]byte, 3<<20)), b.link(276), packet(35e5)),
		"second section": slices.Concat(orders[0].section(), orders[0].link(9), orders[0].link(9),
			start, b.link(276), packet(35e5)),
	}
}

func TestForms(t *testing.T) {
	for _, b := range orders {
		for name, file := range b.forms() {
			records, err := readAll(bytes.NewReader(file))
			if err != nil || len(records) != 1 {
				t.Fatalf("%s, %v: %d records, %v", name, b, len(records), err)
			}
			r := records[0]
			if got := fmt.Sprintf("%d %d %s %d", r.Time.UnixMilli(), r.LinkType, r.Data, r.Length); got != "3500 276 abcde 9" {
				t.Errorf("%s, %v: %s", name, b, got)
			}
		}
	}
}

func TestSimplePacketsAndStatistics(t *testing.T) {
	b := orders[1]
	dropped := func(n uint64) []byte { return b.block(5, b.words(0, 0, 0), b.option(5, b.AppendUint64(nil, n))) }
	section := slices.Concat(b.section(), b.link(1), dropped(2), dropped(3))
	r, err := capture.NewReader(bytes.NewReader(slices.Concat(section, section, b.block(3, b.words(5), []byte("abcde")))))
	if err != nil {
		t.Fatal(err)
	}
	if record, err := r.Next(); err != nil || string(record.Data) != "abcde" || r.Dropped() != 6 {
		t.Fatalf("%+v, %v, %d dropped", record, err, r.Dropped())
	}
}

func TestEveryCutGivesThePacketsBeforeIt(t *testing.T) {
	for _, path := range []string{"testdata/format-1.pcapng", "../testdata/rxe/rc-ack-lost.pcap"} {
		file, whole, before := readFile(t, path), 0, 0
		for end := 4; end <= len(file); end++ {
			records, err := readAll(bytes.NewReader(file[:end]))
			damage, _ := errors.AsType[*capture.DamageError](err)
			switch {
			case err == nil:
				whole, before = end, len(records)
			case damage == nil || !errors.Is(err, io.ErrUnexpectedEOF) || damage.Offset != int64(whole) || len(records) != before:
				t.Fatalf("%s cut at %d: %d records, %v", path, end, len(records), err)
			}
		}
		if whole != len(file) {
			t.Errorf("%s is whole only up to %d", path, whole)
		}
	}
}

func TestDamage(t *testing.T) {
	b := orders[0]
	start := slices.Concat(b.section(), b.link(1))
	for want, file := range map[string][]byte{
		"byte 24 on: a record claims 4000000000 bytes":  slices.Concat(b.pcap(0xa1b2c3d4, 1), b.words(0, 0, 4e9, 4e9)),
		"byte 48 on: a record claims 2000000000 bytes":  slices.Concat(start, b.words(6, 2e9, 0)),
		"impossible length 0":                           slices.Concat(start, b.words(6, 0, 0)),
		"ends with 99":                                  slices.Concat(start, b.words(6, 12, 99)),
		"byte 48 on: a block starts with the length 16": slices.Concat(start, b.words(4, 16, 0, 99)),
		"unknown type 0x12345678":                       slices.Concat(start, b.words(0x12345678, 2e9, 0, 0)),
		"5000 bytes of a frame of 7":                    slices.Concat(b.pcap(0xa1b2c3d4, 1), b.words(0, 0, 5000, 7, 0)),
		"too short":                                     slices.Concat(start, b.block(6, b.words(0, 0, 0, 4e9, 0))),
		"names interface 1":                             slices.Concat(start, b.block(6, b.words(1, 0, 0, 0, 0))),
		"ticks a second":                                slices.Concat(start, b.link(1, b.option(9, []byte{0xff}))),
		"gzip: invalid checksum":                        append(zipped(start)[:len(zipped(start))-1], 9),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(bytes.NewReader(file))
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), want) || spent > 4<<20 {
			t.Errorf("%v after allocating %d bytes, want %q", err, spent, want)
		}
	}
}

func TestSaysWhatElseAFileIs(t *testing.T) {
	for file, want := range map[string]string{
		"":                                 "it is empty",
		"hi":                               `text that starts "hi"`,
		"12:00:01 IP a > b: UDP\nmore":     `"12:00:01 IP a > b: UDP": tcpdump`,
		"\x28\xb5\x2f\xfd":                 "zstd -dc",
		"\x1b[2J\x00\x01":                  "1b 5b 32 4a",
		string(zipped([]byte("%PDF-1.7"))): "a PDF document",
	} {
		if _, err := capture.NewReader(strings.NewReader(file)); !errors.Is(err, capture.ErrNotCapture) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", file, err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(readFile(f, "testdata/format-1.pcapng"))
	for _, b := range orders {
		for _, file := range b.forms() {
			f.Add(file[:min(len(file), 1024)])
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		records, err := readAll(bytes.NewReader(file))
		if _, damaged := errors.AsType[*capture.DamageError](err); err != nil && !damaged && !errors.Is(err, capture.ErrNotCapture) {
			t.Errorf("an error of no known kind: %v", err)
		}
		for _, r := range records {
			if r.Length < len(r.Data) {
				t.Errorf("%d bytes of a frame of %d", len(r.Data), r.Length)
			}
		}
	})
}
