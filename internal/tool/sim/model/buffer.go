package model

import "bytes"

const (
	guardLen = 16
	guard    = 0xa5 // fills what nothing may write
	retired  = 0xee // fills what nothing may read or write any more
)

// A Span is a range of a buffer's memory.
type Span struct{ From, To int }

// A Buffer is memory for one request: spans with guards around them.
type Buffer struct {
	Memory []byte
	Spans  []Span

	model   *Model
	name    func() string
	size    int
	retired bool
	revoked bool
}

// NewBuffer returns size bytes in so many spans, which lie in memory in reverse order.
func (m *Model) NewBuffer(size, spans int) *Buffer {
	b := &Buffer{Memory: make([]byte, size+(spans+1)*guardLen), model: m, size: size}
	fill(b.Memory, guard)
	end := len(b.Memory) - guardLen
	for left := size; spans > 0; spans-- {
		n := left
		if spans > 1 {
			n = left / 3
		}
		b.Spans = append(b.Spans, Span{end - n, end})
		end, left = end-n-guardLen, left-n
	}
	m.buffers = append(m.buffers, b)
	return b
}

// Store scatters data over the spans.
func (b *Buffer) Store(data []byte) {
	for _, s := range b.Spans {
		data = data[copy(b.Memory[s.From:s.To], data):]
	}
}

// holds reports whether the spans have data at an offset.
func (b *Buffer) holds(offset int, data []byte) bool {
	for _, s := range b.Spans {
		skip := min(offset, s.To-s.From)
		n := min(len(data), s.To-s.From-skip)
		if !bytes.Equal(b.Memory[s.From+skip:][:n], data[:n]) {
			return false
		}
		offset, data = offset-skip, data[n:]
	}
	return len(data) == 0
}

// Revoke says that the buffer's region has been closed.
func (b *Buffer) Revoke() {
	b.revoked = true
	b.retire()
}

// retire uses the memory for something else, as an application may once it has it back.
func (b *Buffer) retire() {
	b.check()
	b.retired = true
	fill(b.Memory, retired)
}

func (b *Buffer) check() {
	if b.retired {
		if !filled(b.Memory, retired) {
			b.model.failf("%s: its memory changed after the application had it back", b.name())
		}
		return
	}
	intact := filled(b.Memory[:guardLen], guard)
	for _, s := range b.Spans {
		intact = intact && filled(b.Memory[s.To:][:guardLen], guard)
	}
	if !intact {
		b.model.failf("%s: a byte outside its target changed", b.name())
	}
}

func fill(b []byte, value byte) {
	b[0] = value
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

func filled(b []byte, value byte) bool { return b[0] == value && bytes.Equal(b[1:], b[:len(b)-1]) }
