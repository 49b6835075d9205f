package verbs

import (
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

// A WindowType says how a memory window is bound and who may use it.
type WindowType uint8

// The types of window.
const (
	// WindowType1 serves every QP of its PD. It can be bound again at any time, and an empty span unbinds it.
	WindowType1 WindowType = 1
	// WindowType2 serves only the QP that bound it. Either end invalidates it before its next bind.
	WindowType2 WindowType = 2
)

// An MW is a memory window: a key for part of a region, which send requests grant and take back.
type MW struct {
	backend backend.MW
	key     uint32        // as made
	binds   atomic.Uint32 // each gives the key a new low byte
}

// AllocMW makes a window that is not bound.
func (pd *PD) AllocMW(t WindowType) (*MW, error) {
	b, err := pd.backend.AllocMW(roce.WindowType(t))
	if err != nil {
		return nil, err
	}
	return &MW{backend: b, key: b.Key()}, nil
}

// Bind returns a request that opens the window on a span, whose region needs
// [WindowBind], and how a peer will then reach the span's first byte. Post a
// window's requests in the order in which they were made, and close a
// window whose bind has failed: a system's device may take no other.
func (mw *MW) Bind(s Span, access Access) (SendRequest, Remote) {
	remote := Remote{Key: mw.key&^0xff | (mw.key+mw.binds.Add(1))&0xff}
	if s.mr != nil && access&ZeroBased == 0 {
		remote.Addr = s.mr.Remote(s.from).Addr
	}
	return SendRequest{op: roce.RequestBind, span: s, window: mw, remote: remote, operand: uint64(access)}, remote
}

// Close unbinds the window and withdraws its key.
func (mw *MW) Close() error { return mw.backend.Close() }
