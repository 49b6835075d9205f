package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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
