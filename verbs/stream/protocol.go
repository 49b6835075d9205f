package stream

import (
	"encoding/binary"
	"errors"

	"github.com/softrdma/softrdma/verbs"
)

// A hello is the private data of both the request and the acceptance.
type hello struct {
	Magic  [4]byte
	Window uint32
	Ring   verbs.Remote
}

var magic = [4]byte{'s', 't', 'r', 1} // the last byte is the version

var (
	errForeignPeer = errors.New("the peer does not speak this version of package stream's protocol")
	errViolation   = errors.New("the peer broke the stream's flow control")
)

func (h hello) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, h) // fails only for a type of no fixed size
	return b
}

func decodeHello(private []byte) (h hello, err error) {
	_, err = binary.Decode(private, binary.BigEndian, &h)
	if err != nil || h.Magic != magic || h.Window < minWindow || h.Window > maxWindow {
		return h, errForeignPeer
	}
	return h, nil
}

// A notice is the immediate data of a WRITE: a kind, and a number of bytes.
// It is the WRITE's ID too.
type notice uint32

const (
	noticeData notice = iota << 30 // the WRITE has added that many to the ring
	noticeRoom                     // the reader has taken that many from its ring
	noticeEnd                      // no data follows

	kindMask notice = 3 << 30
)

func (n notice) kind() notice { return n & kindMask }
func (n notice) count() int   { return int(n &^ kindMask) }

// A ring is a window onto an endless stream of bytes, in registered memory.
type ring struct{ *verbs.MR }

// run returns the longest stretch, up to n bytes, that starts at a position of the stream.
func (r ring) run(position uint64, n int) (from, to int) {
	size := len(r.Bytes())
	from = int(position % uint64(size))
	return from, min(from+n, size)
}

func (r ring) put(position uint64, p []byte) {
	from, to := r.run(position, len(p))
	copy(r.Bytes(), p[copy(r.Bytes()[from:to], p):])
}

func (r ring) get(position uint64, p []byte) {
	from, to := r.run(position, len(p))
	copy(p[copy(p, r.Bytes()[from:to]):], r.Bytes())
}
