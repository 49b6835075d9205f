package tap

import "fmt"

const (
	lengthLen = 4
	// minFrame is Ethernet's least, without the FCS. A simulated MAC drops shorter frames as runts.
	minFrame = 60
	// maxUnsent is how much may wait for an other end that does not read.
	maxUnsent = 4 << 20
)

// A framing puts frames into a stream of bytes, and takes them out of another.
type framing struct {
	unsent []byte
	buffer []byte // holds unread
	unread []byte
}

func newFraming() framing { return framing{buffer: make([]byte, 4*maxFrame)} }

// put adds a frame to unsent, if there is room.
func (f *framing) put(frame []byte) bool {
	if len(f.unsent) >= maxUnsent {
		return false
	}
	size := max(len(frame), minFrame)
	f.unsent = append(be.AppendUint32(f.unsent, uint32(size)), frame...)
	f.unsent = append(f.unsent, make([]byte, size-len(frame))...)
	return true
}

// sent removes the first n bytes of unsent.
func (f *framing) sent(n int) { f.unsent = f.unsent[:copy(f.unsent, f.unsent[n:])] }

// fill has read add to unread.
func (f *framing) fill(read func([]byte) (int, error)) (int, error) {
	kept := copy(f.buffer, f.unread)
	n, err := read(f.buffer[kept:])
	f.unread = f.buffer[:kept+max(n, 0)]
	return n, err
}

// ready reports whether take has a frame or an error to return.
func (f *framing) ready() bool {
	return len(f.unread) >= lengthLen && (be.Uint32(f.unread) > maxFrame || len(f.unread) >= lengthLen+int(be.Uint32(f.unread)))
}

// take returns the next frame that is not empty, or nil. After an error the stream cannot be followed.
func (f *framing) take() (frame []byte, err error) {
	for f.ready() {
		size := be.Uint32(f.unread)
		if size > maxFrame {
			return nil, fmt.Errorf("the other end announced a frame of %d bytes: each frame must follow its length in 4 bytes, big-endian", size)
		}
		if frame, f.unread = f.unread[lengthLen:][:size], f.unread[lengthLen+size:]; size > 0 {
			return frame, nil
		}
	}
	return nil, nil
}

func (f *framing) reset() { f.unsent, f.unread = f.unsent[:0], nil }
