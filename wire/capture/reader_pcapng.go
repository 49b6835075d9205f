package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/bits"
	"time"

	"github.com/softrdma/softrdma/wire"
)

const (
	blockFraming  = 12 // the type, and the length at both ends
	maxInterfaces = 1 << 16
)

var errShortBlock = errors.New("a block is too short for what it claims to hold")

type pcapngInterface struct {
	linkType       uint16
	snapLen        uint32
	ticksPerSecond uint64
	offsetSeconds  int64
	dropped        uint64
}

// readPcapng reads blocks until one holds a packet.
func (r *Reader) readPcapng() error {
	for {
		kind, length, err := r.blockHeader()
		if err != nil {
			return err
		}
		if !isPacket(kind) && kind != blockSection && kind != blockInterface && kind != blockStatistics {
			err = r.skipBlock(kind, length)
		} else if err = r.readBlock(kind, length); err == nil {
			err = r.skip(int(length))
		}
		if err != nil || isPacket(kind) {
			return err
		}
	}
}

func isPacket(kind uint32) bool {
	return kind == blockEnhanced || kind == blockSimple || kind == blockObsolete
}

// blockHeader also takes up the byte order of a new section, on which the length depends.
func (r *Reader) blockHeader() (kind, length uint32, err error) {
	b, err := r.peek(blockFraming)
	if err != nil {
		return 0, 0, err
	}
	if kind = r.order.Uint32(b); kind > lastCommonBlock && kind != blockSection && startsFile(b) {
		return 0, 0, r.nextFile()
	}
	if kind == blockSection {
		switch le.Uint32(b[8:]) {
		case byteOrderMagic:
			r.order = binary.LittleEndian
		case bits.ReverseBytes32(byteOrderMagic):
			r.order = binary.BigEndian
		default:
			return 0, 0, errors.New("a section starts without its byte-order mark")
		}
	}
	if length = r.order.Uint32(b[4:]); length < blockFraming || length%4 != 0 || length > math.MaxInt32 {
		return 0, 0, fmt.Errorf("a block claims the impossible length %d", length)
	}
	return kind, length, nil
}

// skipBlock passes over a block of another kind, such as names or keys, whatever its length.
// Garbage looks like one too, and must not pass for a capture that was merely cut short.
func (r *Reader) skipBlock(kind, length uint32) error {
	var end []byte
	_, err := r.in.Discard(int(length - 4))
	if err == nil {
		end, err = r.in.Peek(4)
	}
	switch {
	case errors.Is(err, io.EOF) && kind > lastCommonBlock && length > maxRecord:
		return fmt.Errorf("a block of the unknown type %#x claims %d bytes, and the capture ends first", kind, length)
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	case err != nil:
		return err
	case r.order.Uint32(end) != length:
		return errTwoLengths(length, r.order.Uint32(end))
	}
	r.offset += int64(length - 4)
	return r.skip(4)
}

func errTwoLengths(first, second uint32) error {
	return fmt.Errorf("a block starts with the length %d and ends with %d", first, second)
}

func (r *Reader) readBlock(kind, length uint32) error {
	if length > maxRecord {
		return errTooLong(length)
	}
	b, err := r.peek(int(length))
	if err != nil {
		return err
	}
	if again := r.order.Uint32(b[length-4:]); again != length {
		return errTwoLengths(length, again)
	}
	body := b[8 : length-4]
	switch kind {
	case blockSection:
		return r.readSection(body)
	case blockInterface:
		return r.readInterface(body)
	case blockEnhanced, blockObsolete:
		return r.readPacket(kind, body)
	case blockSimple:
		return r.readSimplePacket(body)
	case blockStatistics:
		r.readStatistics(body)
	}
	return nil
}

func (r *Reader) readSection(body []byte) error {
	if len(body) < 16 {
		return errShortBlock
	}
	if major := r.order.Uint16(body[4:]); major != 1 {
		return fmt.Errorf("the section is pcapng version %d, and only version 1 is known", major)
	}
	r.droppedSoFar, r.interfaces, r.application = r.Dropped(), r.interfaces[:0], ""
	for code, value := range r.options(body[16:]) {
		if code == sectionApplication {
			r.application = string(value)
		}
	}
	return nil
}

func (r *Reader) readInterface(body []byte) error {
	if len(body) < 8 {
		return errShortBlock
	}
	if len(r.interfaces) == maxInterfaces {
		return fmt.Errorf("the section has more than %d interfaces", maxInterfaces)
	}
	added := pcapngInterface{linkType: r.order.Uint16(body), snapLen: r.order.Uint32(body[4:]), ticksPerSecond: 1e6}
	for code, value := range r.options(body[8:]) {
		switch {
		case code == interfaceResolution && len(value) == 1:
			added.ticksPerSecond = ticksPerSecond(value[0])
		case code == interfaceTimeOffset && len(value) == 8:
			added.offsetSeconds = int64(r.order.Uint64(value))
		}
	}
	if added.ticksPerSecond == 0 {
		return errors.New("an interface's clock has more than 2⁶⁴ ticks a second")
	}
	r.interfaces = append(r.interfaces, added)
	return nil
}

// ticksPerSecond returns 0 if the number does not fit.
func ticksPerSecond(resolution byte) uint64 {
	switch {
	case resolution&0x80 != 0:
		return 1 << (resolution & 0x7f)
	case resolution > 19:
		return 0
	}
	return uint64(math.Pow10(int(resolution)))
}

func (i *pcapngInterface) time(ticks uint64) time.Time {
	high, low := bits.Mul64(ticks%i.ticksPerSecond, uint64(time.Second))
	nanos, _ := bits.Div64(high, low, i.ticksPerSecond)
	return time.Unix(int64(ticks/i.ticksPerSecond)+i.offsetSeconds, int64(nanos))
}

func (r *Reader) readPacket(kind uint32, body []byte) error {
	const fixed = 20
	if len(body) < fixed || r.order.Uint32(body[12:]) > uint32(len(body)-fixed) {
		return errShortBlock
	}
	index, kept := r.order.Uint32(body), int(r.order.Uint32(body[12:]))
	if kind == blockObsolete {
		index = uint32(r.order.Uint16(body))
	}
	if index >= uint32(len(r.interfaces)) {
		return errNoInterface(index)
	}
	from := &r.interfaces[index]
	r.record = Record{
		Time:     from.time(uint64(r.order.Uint32(body[4:]))<<32 | uint64(r.order.Uint32(body[8:]))),
		LinkType: from.linkType, Interface: int(index),
		Data: body[fixed : fixed+kept : fixed+kept], Length: max(int(r.order.Uint32(body[16:])), kept),
	}
	for code, value := range r.options(body[fixed+kept+padding(kept):]) {
		switch {
		case code == optionComment && r.record.Comment == "":
			r.record.Comment = string(value)
		case code == packetFlags && len(value) == 4:
			way := r.order.Uint32(value) & (flagInbound | flagOutbound)
			r.record.HasDirection = way == flagInbound || way == flagOutbound
			if way == flagOutbound {
				r.record.Direction = wire.Outbound
			}
		}
	}
	return nil
}

// readSimplePacket keeps the time of the record before, for this block has none.
func (r *Reader) readSimplePacket(body []byte) error {
	if len(body) < 4 {
		return errShortBlock
	}
	if len(r.interfaces) == 0 {
		return errNoInterface(0)
	}
	from, length := &r.interfaces[0], r.order.Uint32(body)
	kept := min(length, uint32(len(body)-4))
	if from.snapLen > 0 {
		kept = min(kept, from.snapLen)
	}
	r.record = Record{Time: r.record.Time, LinkType: from.linkType, Data: body[4 : 4+kept : 4+kept], Length: max(int(length), int(kept))}
	return nil
}

func errNoInterface(index uint32) error {
	return fmt.Errorf("a packet names interface %d, which its section has not described", index)
}

// readStatistics replaces the interface's count, since each block gives the total so far.
func (r *Reader) readStatistics(body []byte) {
	if len(body) < 12 || r.order.Uint32(body) >= uint32(len(r.interfaces)) {
		return
	}
	var dropped uint64
	for code, value := range r.options(body[12:]) {
		if (code == statisticsDropped || code == statisticsOSDropped) && len(value) == 8 {
			dropped += r.order.Uint64(value)
		}
	}
	r.interfaces[r.order.Uint32(body)].dropped = dropped
}

// options stops quietly at an option that overruns its block: the packet is still good.
func (r *Reader) options(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= 4 {
			code, n := r.order.Uint16(b), int(r.order.Uint16(b[2:]))
			if code == optionEnd || 4+n+padding(n) > len(b) || !yield(code, b[4:4+n]) {
				return
			}
			b = b[4+n+padding(n):]
		}
	}
}
