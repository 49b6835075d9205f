package capture

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"time"
)

const (
	pcapFileHeaderLen = 24

	magicMicroseconds = 0xa1b2c3d4
	magicNanoseconds  = 0xa1b23c4d
	magicModified     = 0xa1b2cd34 // some routers add 8 bytes to each record's header
)

func (r *Reader) recognisePcap(magic []byte) bool {
	for _, r.order = range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		switch r.order.Uint32(magic) {
		case magicMicroseconds:
			r.headerLen, r.tick = 16, time.Microsecond
		case magicNanoseconds:
			r.headerLen, r.tick = 16, time.Nanosecond
		case magicModified:
			r.headerLen, r.tick = 24, time.Microsecond
		default:
			continue
		}
		return true
	}
	return false
}

// startsFile reports whether 12 bytes are the start of a pcap or a pcapng file, as where cat has joined two.
func startsFile(b []byte) bool {
	const version = 2<<16 | 4
	switch le.Uint32(b) {
	case magicMicroseconds, magicNanoseconds, magicModified:
		return le.Uint32(b[4:]) == bits.RotateLeft32(version, 16)
	case blockSection:
		return le.Uint32(b[8:]) == byteOrderMagic || be.Uint32(b[8:]) == byteOrderMagic
	}
	magic := be.Uint32(b)
	return (magic == magicMicroseconds || magic == magicNanoseconds || magic == magicModified) && be.Uint32(b[4:]) == version
}

// errNextFile makes [Reader.Next] read on, in the format of the file that has begun.
var errNextFile = errors.New("another file starts")

// nextFile starts on a file that follows another in the same input.
func (r *Reader) nextFile() error {
	magic, _ := r.in.Peek(4) // the caller has seen more
	if r.record = (Record{}); !r.recognisePcap(magic) {
		r.order, r.read = le, r.readPcapng
		return errNextFile
	}
	r.read = r.readPcap
	return cmp.Or(r.readPcapHeader(), errNextFile)
}

func (r *Reader) readPcapHeader() error {
	b, err := r.peek(pcapFileHeaderLen)
	if err != nil {
		return err
	}
	r.record.LinkType = uint16(r.order.Uint32(b[20:])) // the upper bits describe the frame check sequence
	return r.skip(pcapFileHeaderLen)
}

func (r *Reader) readPcap() error {
	b, err := r.peek(r.headerLen)
	if err != nil {
		return err
	}
	if startsFile(b) {
		return r.nextFile()
	}
	kept := r.order.Uint32(b[8:])
	if kept > uint32(maxRecord-r.headerLen) {
		return errTooLong(kept)
	}
	length := r.order.Uint32(b[12:])
	b, err = r.peek(r.headerLen + int(kept))
	if errors.Is(err, io.ErrUnexpectedEOF) && (kept > length || length > maxRecord) {
		// No writer was killed after that header.
		return fmt.Errorf("a record claims %d bytes of a frame of %d, and the capture ends first", kept, length)
	} else if err != nil {
		return err
	}
	r.record.Time = time.Unix(int64(r.order.Uint32(b)), int64(r.order.Uint32(b[4:]))*int64(r.tick))
	r.record.Data = b[r.headerLen:len(b):len(b)]
	r.record.Length = max(int(length), int(kept))
	return r.skip(len(b))
}
