package capture

import (
	"encoding/binary"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/softrdma/softrdma/wire"
)

const (
	linkRawIP   = 101
	nanoseconds = 9 // as a resolution: 10⁻⁹ s

	flushAt       = 256 << 10
	maxPacketKept = 1 << 16
	maxNoteKept   = 1 << 10
	// largestBlock bounds a packet's block, so that the buffer never grows.
	largestBlock = maxPacketKept + maxNoteKept + 64
)

var le = binary.LittleEndian

// A Writer records IP packets as pcapng, with their direction and a comment on
// each packet that something befell. It is a [wire.Recorder], and several
// devices may share one.
//
// It writes whole blocks, and writes them at every [Writer.Flush], so the file
// of a program that crashed holds everything up to the last batch of packets.
//
// A failed write never stops the traffic. The Writer keeps the first error,
// records nothing more, and returns the error from [Writer.Close].
type Writer struct {
	// OnError, if set before the first packet, is called once when a write
	// fails. Like any part of a recorder it must not call the device.
	OnError func(error)

	mu       sync.Mutex
	out      io.Writer
	file     io.Closer // set if the Writer opened it
	pending  []byte
	err      error
	reported bool
	closed   bool
}

var _ wire.Recorder = (*Writer)(nil)

// Create makes or empties the file at path and returns a Writer to it.
// The file is a valid capture from the start.
func Create(path string) (*Writer, error) {
	file, err := createFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot record packets: %w", err)
	}
	w := NewWriter(file)
	w.file = file
	if w.write(); w.err != nil {
		return nil, w.Close()
	}
	return w, nil
}

// NewWriter returns a Writer to out, which [Writer.Close] leaves open.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: out, pending: appendPreamble(make([]byte, 0, flushAt+largestBlock))}
}

// Record adds one IP packet. It keeps the first 64 KiB of the packet and the
// first KiB of the note, and allocates nothing.
func (w *Writer) Record(when time.Time, dir wire.Direction, packet []byte, note string) {
	w.mu.Lock()
	defer w.unlockAndReport()
	if w.err != nil || w.closed {
		return
	}
	w.pending = appendPacket(w.pending, when, dir, packet, note)
	if len(w.pending) >= flushAt {
		w.write()
	}
}

// Flush writes the packets recorded so far.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.unlockAndReport()
	w.write()
}

// Close writes what is left, closes a file that [Create] made, and returns the
// first error that the Writer met. Later packets are ignored, and a later
// Close returns the same.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.unlockAndReport()
	if !w.closed {
		w.closed = true
		w.write()
		if w.file != nil {
			w.fail(w.file.Close())
		}
	}
	return w.err
}

func (w *Writer) write() {
	if len(w.pending) == 0 {
		return
	}
	_, err := w.out.Write(w.pending)
	w.pending = w.pending[:0]
	w.fail(err)
}

func (w *Writer) fail(err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("the capture is incomplete: %w", err)
	}
}

// unlockAndReport runs the hook outside the lock, so that it may close the Writer.
func (w *Writer) unlockAndReport() {
	err, due := w.err, w.err != nil && !w.reported
	w.reported = err != nil
	w.mu.Unlock()
	if due && w.OnError != nil {
		w.OnError(err)
	}
}

// appendPreamble appends the section header and the one interface.
func appendPreamble(b []byte) []byte {
	return appendInterface(appendSection(b, applicationPrefix+strconv.Itoa(FormatVersion)), linkRawIP, maxPacketKept, "")
}

func appendSection(b []byte, application string) []byte {
	b, start := beginBlock(b, blockSection)
	b = le.AppendUint32(b, byteOrderMagic)
	b = le.AppendUint16(le.AppendUint16(b, 1), 0) // pcapng 1.0
	b = le.AppendUint64(b, ^uint64(0))            // the section's length is unknown
	b = appendOption(b, sectionApplication, shorten(application))
	return endBlock(b, start)
}

func appendInterface(b []byte, linkType uint16, snapLen uint32, name string) []byte {
	b, start := beginBlock(b, blockInterface)
	b = le.AppendUint32(le.AppendUint32(b, uint32(linkType)), snapLen)
	if name != "" {
		b = appendOption(b, interfaceName, shorten(name))
	}
	b = appendOption(b, interfaceResolution, string(rune(nanoseconds)))
	return endBlock(b, start)
}

func appendPacket(b []byte, when time.Time, dir wire.Direction, packet []byte, note string) []byte {
	b, start := beginPacket(b, 0, when, packet[:min(len(packet), maxPacketKept)], len(packet))
	b = appendDirection(b, dir)
	if note != "" {
		b = appendOption(b, optionComment, shorten(note))
	}
	return endBlock(b, start)
}

// beginPacket appends a packet's block up to its options.
func beginPacket(b []byte, index uint32, when time.Time, kept []byte, length int) (extended []byte, start int) {
	var stamp uint64
	if when.Unix() >= 0 {
		stamp = uint64(when.UnixNano())
	}
	b, start = beginBlock(b, blockEnhanced)
	b = le.AppendUint32(b, index)
	b = le.AppendUint32(le.AppendUint32(b, uint32(stamp>>32)), uint32(stamp))
	b = le.AppendUint32(le.AppendUint32(b, uint32(len(kept))), uint32(length))
	return appendPadding(append(b, kept...), len(kept)), start
}

func appendDirection(b []byte, dir wire.Direction) []byte {
	flags := uint32(flagInbound)
	if dir == wire.Outbound {
		flags = flagOutbound
	}
	return le.AppendUint32(le.AppendUint16(le.AppendUint16(b, packetFlags), 4), flags)
}

// shorten cuts a long note between two characters.
func shorten(note string) string {
	if len(note) <= maxNoteKept {
		return note
	}
	end := maxNoteKept
	for end > 0 && !utf8.RuneStart(note[end]) {
		end--
	}
	return note[:end]
}

func beginBlock(b []byte, kind uint32) (extended []byte, start int) {
	return le.AppendUint32(le.AppendUint32(b, kind), 0), len(b)
}

// endBlock ends the options and writes the block's length at both ends.
func endBlock(b []byte, start int) []byte {
	b = appendOption(b, optionEnd, "")
	length := uint32(len(b) + 4 - start)
	le.PutUint32(b[start+4:], length)
	return le.AppendUint32(b, length)
}

func appendOption(b []byte, code uint16, value string) []byte {
	b = le.AppendUint16(le.AppendUint16(b, code), uint16(len(value)))
	return appendPadding(append(b, value...), len(value))
}

func appendPadding(b []byte, n int) []byte { return append(b, "\x00\x00\x00"[:padding(n)]...) }
