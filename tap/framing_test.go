package tap

import (
	"bytes"
	"slices"
	"testing"
)

// FuzzFraming checks that a stream gives the same frames however it is cut into reads.
func FuzzFraming(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02ab\x00\x00\x00\x00\x00\x00\x00\x01c\x01\x00\x00\x00"), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8) {
		frames := func(size int) (all [][]byte) {
			in := newFraming()
			for part := range slices.Chunk(stream, size) {
				_, _ = in.fill(bytes.NewReader(part).Read)
				for in.ready() {
					frame, err := in.take()
					if err != nil {
						return append(all, nil)
					} else if frame != nil {
						all = append(all, slices.Clone(frame))
					}
				}
			}
			return all
		}
		if whole, pieces := frames(maxFrame), frames(1+int(cut)); !slices.EqualFunc(whole, pieces, bytes.Equal) {
			t.Errorf("whole it gives %q, and in pieces %q", whole, pieces)
		}
	})
}
