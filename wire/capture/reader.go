package capture

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// maxRecord bounds one record with its headers and options. It is four times
// the largest packet that libpcap keeps.
const maxRecord = 1 << 20

// ErrNotCapture reports input that is neither pcap nor pcapng. The error that
// wraps it says what the input seems to be.
var ErrNotCapture = errors.New("not a pcap or pcapng capture")

// A DamageError reports the point after which a capture cannot be read. The
// records before it are good. It wraps [io.ErrUnexpectedEOF] if the capture
// merely stops inside a record, as one does whose writer was killed.
type DamageError struct {
	Offset int64 // of the bad record, after any decompression
	Err    error
}

func (e *DamageError) Error() string {
	if errors.Is(e.Err, io.ErrUnexpectedEOF) {
		return fmt.Sprintf("the capture ends inside the record at byte %d", e.Offset)
	}
	return fmt.Sprintf("the capture cannot be read from byte %d on: %v", e.Offset, e.Err)
}

func (e *DamageError) Unwrap() error { return e.Err }

// A Record is one captured frame.
type Record struct {
	Time      time.Time
	LinkType  uint16 // what Data starts with, from tcpdump's list: 1 is Ethernet and 101 is IP
	Interface int    // within the section of a pcapng file
	Data      []byte
	Length    int // on the wire, which is more than len(Data) if the frame was cut
	Comment   string

	Direction    wire.Direction
	HasDirection bool
}

// A Reader reads the records of a capture in order. It never seeks, or waits
// for more than one record, so it can follow a pipe from a running tcpdump. Its memory is
// fixed: a record of more than 1 MiB counts as damage.
type Reader struct {
	in     *bufio.Reader
	offset int64
	format string
	order  binary.ByteOrder
	read   func() error // fills record
	record Record
	err    error

	// Of a pcap file.
	headerLen int
	tick      time.Duration

	// Of a pcapng file.
	application  string
	interfaces   []pcapngInterface
	droppedSoFar uint64 // in earlier sections
}

// NewReader recognises a capture by its first bytes.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{in: bufio.NewReaderSize(in, maxRecord)}
	magic, err := r.in.Peek(4)
	compression := ""
	if bytes.HasPrefix(magic, []byte{0x1f, 0x8b}) {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(r.in); err != nil {
			return nil, &DamageError{Err: err}
		}
		r.in, compression = bufio.NewReaderSize(unzipped, maxRecord), ", gzip"
		magic, err = r.in.Peek(4)
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, &DamageError{Err: err}
	case len(magic) == 4 && le.Uint32(magic) == blockSection:
		r.format, r.order, r.read, err = "pcapng", le, r.readPcapng, nil
	case len(magic) == 4 && r.recognisePcap(magic):
		r.format, r.read, err = "pcap", r.readPcap, r.readPcapHeader()
	default:
		start, _ := r.in.Peek(r.in.Buffered())
		return nil, fmt.Errorf("%w: %s", ErrNotCapture, describe(start))
	}
	if err != nil {
		return nil, &DamageError{Err: err}
	}
	r.format += compression
	return r, nil
}

// Format names the kind of file, as in "pcap" or "pcapng, gzip".
func (r *Reader) Format() string { return r.format }

// Application names the program that wrote the section of a pcapng file that
// [Reader.Next] has reached. It is empty if the file does not say.
func (r *Reader) Application() string { return r.application }

// Next returns the next record, which with its Data is valid until the next
// call. The error is [io.EOF] at the end, and otherwise a [*DamageError].
func (r *Reader) Next() (*Record, error) {
	if r.err != nil {
		return nil, r.err
	}
	for r.err = r.read(); r.err != nil && errors.Is(r.err, errNextFile); {
		r.err = r.read()
	}
	if r.err == nil {
		return &r.record, nil
	}
	if !errors.Is(r.err, io.EOF) {
		r.err = &DamageError{Offset: r.offset, Err: r.err}
	}
	return nil, r.err
}

// Dropped returns how many packets the sniffer admits to having lost, in the
// statistics read so far. Only pcapng has them, usually at its end.
func (r *Reader) Dropped() uint64 {
	total := r.droppedSoFar
	for _, each := range r.interfaces {
		total += each.dropped
	}
	return total
}

// peek returns the first n bytes of the current record. The error is io.EOF
// only if the input ends before the record.
func (r *Reader) peek(n int) ([]byte, error) {
	b, err := r.in.Peek(n)
	if err != nil && len(b) > 0 && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

// skip moves on to the next record.
func (r *Reader) skip(n int) error {
	if _, err := r.in.Discard(n); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	r.offset += int64(n)
	return nil
}

func errTooLong(length uint32) error {
	return fmt.Errorf("a record claims %d bytes, and the limit is %d", length, maxRecord)
}
