package verbs

import (
	"io"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
)

// Access is a set of rights to a region, a window or a QP. Its values are those of libibverbs.
type Access uint32

// The rights. Local reading is always allowed.
const (
	LocalWrite      Access = 1 << 0 // needed by receives, READs and atomics for their results
	RemoteWrite     Access = 1 << 1 // on a region, it needs LocalWrite too
	RemoteRead      Access = 1 << 2
	RemoteAtomic    Access = 1 << 3 // on a region, it needs LocalWrite too
	WindowBind      Access = 1 << 4
	ZeroBased       Access = 1 << 5 // addresses count from the start of the region or window
	FlushGlobal     Access = 1 << 8
	FlushPersistent Access = 1 << 9

	knownAccess = 1<<6 - 1 | FlushGlobal | FlushPersistent
)

// An MR is a registered region of memory.
type MR struct {
	backend    backend.MR
	buf        []byte
	iova       uint64
	lkey, rkey uint32
}

// Register lets the domain's QPs use buf until the region is closed. The device chooses its iova.
func (pd *PD) Register(buf []byte, access Access) (*MR, error) { return pd.register(buf, nil, access) }

// RegisterAt is Register with the address by which peers name the region's first
// byte. A system's device needs that to lie as far into a page as buf does.
func (pd *PD) RegisterAt(buf []byte, iova uint64, access Access) (*MR, error) {
	return pd.register(buf, &iova, access)
}

func checkRegion(buf []byte, access Access) error {
	switch {
	case len(buf) == 0:
		return refusal.Invalid("register memory: the buffer is empty")
	case access&^knownAccess != 0:
		return refusal.Invalid("register memory: %#x is no access right", uint32(access&^knownAccess))
	}
	return nil
}

func (pd *PD) register(buf []byte, iova *uint64, access Access) (*MR, error) {
	if err := checkRegion(buf, access); err != nil {
		return nil, err
	}
	b, err := pd.backend.Register(buf, iova, roce.Access(access))
	if err != nil {
		return nil, err
	}
	return &MR{b, buf, b.IOVA(), b.LKey(), b.RKey()}, nil
}

// Reregister gives the region another domain, buffer or set of rights. To
// change only the rights, pass the region's own PD and [MR.Bytes].
//
// The region's keys and address may change, so give peers a new [MR.Remote]. No request may be
// using the region, and no other call on it may be in progress. Reregister fails while windows are
// bound to the region. After any other failure on a system's device, close the region.
func (mr *MR) Reregister(pd *PD, buf []byte, access Access) error {
	if pd == nil {
		return refusal.Invalid("register memory again: the PD is nil: pass the region's own to keep it")
	}
	if err := checkRegion(buf, access); err != nil {
		return err
	}
	b := mr.backend
	if err := b.Reregister(pd.backend, buf, roce.Access(access)); err != nil {
		return err
	}
	mr.buf, mr.iova, mr.lkey, mr.rkey = buf, b.IOVA(), b.LKey(), b.RKey()
	return nil
}

// Bytes returns the buffer that was registered.
func (mr *MR) Bytes() []byte { return mr.buf }

// All returns the whole region as a span.
func (mr *MR) All() Span { return mr.Slice(0, len(mr.buf)) }

// Slice returns the bytes from one offset up to another. A request whose span
// passes the end of its region fails with [LocalProtectionError].
func (mr *MR) Slice(from, to int) Span { return Span{mr: mr, from: from, to: to} }

// Remote returns what a peer needs to reach the byte at an offset.
func (mr *MR) Remote(offset int) Remote { return Remote{Addr: mr.iova, Key: mr.rkey}.Add(offset) }

// ReadAt copies from the region without racing with the device. A loop may spin
// on it to see a peer's WRITE: like an empty [CQ.Poll], it keeps the device going.
func (mr *MR) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, refusal.Invalid("read region: the offset %d is negative", offset)
	}
	at := int(min(offset, int64(len(mr.buf))))
	n := min(len(p), len(mr.buf)-at)
	if err := mr.backend.Load(p[:n], at); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt copies into the region without racing with the device.
func (mr *MR) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > int64(len(mr.buf)-len(p)) {
		return 0, refusal.Invalid("write region: %d bytes at offset %d do not fit its %d", len(p), offset, len(mr.buf))
	}
	if err := mr.backend.Store(p, int(offset)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close withdraws the region's keys, after which the device never touches its
// bytes. It fails while windows are bound to the region.
func (mr *MR) Close() error { return mr.backend.Close() }

// A Span is local memory for a request: part of a region, or [Inline] data. The zero value is empty.
type Span struct {
	mr       *MR
	from, to int
	inline   []byte
}

// Inline returns a span that needs no region, because a SEND or WRITE copies it
// when it is posted. It may have at most [QPConfig.MaxInline] bytes.
func Inline(data []byte) Span { return Span{to: len(data), inline: data} }

// Len returns the number of bytes.
func (s Span) Len() int { return s.to - s.from }

// A Remote names memory at the peer.
type Remote struct {
	Addr uint64
	Key  uint32
}

// Add returns the place that lies offset bytes further.
func (r Remote) Add(offset int) Remote { return Remote{r.Addr + uint64(offset), r.Key} }
