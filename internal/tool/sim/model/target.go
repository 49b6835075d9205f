package model

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A target is the memory that an end exposes. RC carries out requests in order
// and once, so their results are known when they are posted.
type target struct {
	end       *End
	memory    []byte     // the real bytes
	confirmed []byte     // after the requests that are known to have succeeded
	planned   []byte     // after all requests
	pending   []*Request // those in between
}

func (t *target) start(e *End) {
	s := e.Exposed.Spans[0]
	e.Exposed.Store(e.Initial)
	*t = target{end: e, memory: e.Exposed.Memory[s.From:s.To], confirmed: slices.Clone(e.Initial), planned: slices.Clone(e.Initial)}
}

// PeerWord returns what an atomic that is posted next will find.
func (e *End) PeerWord(offset int) uint64 {
	return binary.NativeEndian.Uint64(e.peer.target.planned[offset:])
}

func (r *Request) changesMemory() bool {
	return !r.Denied && !r.Misaligned && (r.Op == Write || r.Op == CompareSwap || r.Op == FetchAdd || r.Op == AtomicWrite)
}

func (r *Request) apply(memory []byte) {
	if !r.changesMemory() {
		return
	}
	at := memory[r.Offset:]
	if r.Op == Write {
		copy(at, r.Data)
		return
	}
	switch old := binary.NativeEndian.Uint64(at); {
	case r.Op == FetchAdd:
		binary.NativeEndian.PutUint64(at, old+r.Operand)
	case r.Op == AtomicWrite || old == r.Compare:
		binary.NativeEndian.PutUint64(at, r.Operand)
	}
}

func (t *target) plan(r *Request) {
	if !r.Denied && !r.Misaligned && (r.Op == Read || r.Op == CompareSwap || r.Op == FetchAdd) {
		r.result = slices.Clone(t.planned[r.Offset:][:r.Size])
	}
	r.apply(t.planned)
	t.pending = append(t.pending, r)
}

func (t *target) confirm() {
	if len(t.pending) > 0 {
		t.pending[0].apply(t.confirmed)
		t.pending = t.pending[1:]
	}
}

// CheckMemory demands that exposed memory holds only what requests have put there.
func (m *Model) CheckMemory() {
	for _, e := range m.ends {
		if !e.Exposed.revoked {
			e.target.check()
		}
	}
}

func (t *target) check() {
	if bytes.Equal(t.memory, t.confirmed) {
		return
	}
	if t.end.Transport == RC && !t.isPrefix() {
		t.end.failf("no run of the peer's requests, in order and each once, leaves the exposed memory as it is")
	}
	if t.end.Transport != RC && !t.isPatchwork() {
		t.end.failf("the exposed memory has a byte that no WRITE put there")
	}
}

// isPrefix reports whether some of the pending requests have run, and perhaps part of one more WRITE.
func (t *target) isPrefix() bool {
	state := slices.Clone(t.confirmed)
	for _, r := range t.pending {
		if r.Denied || r.Misaligned {
			break
		}
		if r.Op == Write {
			t.copyWritten(state, r)
			if bytes.Equal(t.memory, state) {
				return true
			}
		}
		if r.apply(state); bytes.Equal(t.memory, state) {
			return true
		}
	}
	return false
}

// isPatchwork reports whether each byte is from the start or from some WRITE.
func (t *target) isPatchwork() bool {
	state := slices.Clone(t.confirmed)
	for _, r := range t.pending {
		if r.changesMemory() {
			t.copyWritten(state, r)
		}
	}
	return bytes.Equal(t.memory, state)
}

// copyWritten gives state those bytes of a WRITE that the real memory has.
func (t *target) copyWritten(state []byte, r *Request) {
	actual, state := t.memory[r.Offset:][:r.Size], state[r.Offset:][:r.Size]
	if bytes.Equal(actual, r.Data) {
		copy(state, r.Data)
		return
	}
	for i, b := range r.Data {
		if actual[i] == b {
			state[i] = b
		}
	}
}

// checkWhole looks at a WRITE that UC has announced, unless another may have covered it.
func (t *target) checkWhole(r *Request) {
	covered := slices.ContainsFunc(t.pending, func(other *Request) bool {
		return other != r && other.changesMemory() && other.Offset < r.Offset+r.Size && r.Offset < other.Offset+other.Size
	})
	if !covered && r.Size > 0 && !bytes.Equal(t.memory[r.Offset:][:r.Size], r.Data) {
		t.end.failf("the peer's %v was announced, but is not whole", r)
	}
}
