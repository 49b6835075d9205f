package roce

import (
	"fmt"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A WindowType says how a memory window is bound and who may use it.
type WindowType uint8

// The types of window.
const (
	// WindowType1 serves every QP of its PD, and can be bound again at any time.
	WindowType1 WindowType = 1
	// WindowType2 serves only the QP that bound it, and is invalidated before its next bind.
	WindowType2 WindowType = 2
)

// An MW is a memory window: a key for part of a region, which a send request can grant and take back.
type MW struct{ grant grant }

// AllocMW returns a window that is not bound.
func (pd *PD) AllocMW(t WindowType) (*MW, error) {
	if err := refusal.InRange("the window's type", int(t), 1, 2); err != nil {
		return nil, err
	}
	mw := &MW{grant{window: t}}
	if err := pd.addGrant(&mw.grant, nil); err != nil {
		return nil, err
	}
	return mw, nil
}

// Key returns the window's present key.
func (mw *MW) Key() uint32 { return mw.grant.key }

// Close unbinds the window and withdraws its key.
func (mw *MW) Close() {
	mw.grant.unbind()
	mw.grant.remove()
}

func (g *grant) unbind() {
	if g.region != nil {
		g.region.windows--
	}
	g.region, g.memory, g.qp = nil, nil, nil
}

// bind carries out a bind request, or says why it cannot.
func (qp *QP) bind(b *Bind) (problem string) {
	w := qp.device.keys[b.Window>>8]
	switch {
	case w == nil || w.window == 0 || w.pd != qp.pd:
		return fmt.Sprintf("the QP's PD has no window with key %#x", b.Window)
	case w.window == WindowType1 && b.Access&ZeroBased != 0:
		return "a window of type 1 cannot be zero-based"
	case w.window == WindowType2 && w.region != nil:
		return "the window is still bound: invalidate it first"
	case w.window == WindowType2 && b.Length == 0:
		return "a window of type 2 cannot be empty: invalidate it to unbind it"
	}
	var region *grant
	if b.Length > 0 {
		c := claim{b.Region, b.Addr, b.Length, WindowBind}
		if b.Access&needsLocalWrite != 0 {
			c.need |= LocalWrite
		}
		var why denial
		if region, why = qp.pd.checkLocal(c); why != "" {
			return c.explain(why)
		}
		if region.access&ZeroBased != 0 {
			return "a window cannot be bound to a zero-based region"
		}
	}
	w.unbind()
	w.key = w.key&^0xff | uint32(b.Tag)
	if region == nil {
		return ""
	}
	region.windows++
	w.region, w.memory, w.addr = region, region.memory, region.extent(b.Addr, 0).addr
	w.iova, w.length, w.access = b.Addr, b.Length, b.Access
	if b.Access&ZeroBased != 0 {
		w.iova = 0
	}
	if w.window == WindowType2 {
		w.qp = qp
	}
	return ""
}

// invalidate unbinds a window of type 2, for the application or for the peer.
func (qp *QP) invalidate(key uint32, byPeer bool) (problem string) {
	g, why := qp.pd.lookup(key)
	switch {
	case why != "":
	case g.window != WindowType2:
		why = "only a window of type 2 can be invalidated"
	case byPeer && g.qp != nil && g.qp != qp:
		why = "the window was bound through another QP"
	default:
		g.unbind()
		return ""
	}
	return fmt.Sprintf("invalidate key %#x: %s", key, why)
}
