package soft

import (
	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

type enginePD struct {
	engineObject
	pd *roce.PD
}

// AllocPD makes a protection domain.
func (e *Engine) AllocPD() (pd backend.PD, err error) {
	err = e.do(func() error {
		pd = &enginePD{engineObject{engine: e}, e.nic.Engine().AllocPD()}
		return nil
	})
	return pd, err
}

func (p *enginePD) Close() error { return p.close(p.pd.Close) }

func (p *enginePD) child() engineObject { return engineObject{engine: p.engine} }

// An engineMR is its own address space, in which an address is an index.
type engineMR struct {
	engineObject
	buf  []byte
	iova uint64
	key  uint32
	mr   *roce.MR
}

func (p *enginePD) Register(buf []byte, iova *uint64, access roce.Access) (backend.MR, error) {
	if err := p.lock(); err != nil {
		return nil, err
	}
	defer p.unlock()
	m := &engineMR{engineObject: p.child(), buf: buf}
	switch {
	case access&roce.ZeroBased != 0:
	case iova != nil:
		m.iova = *iova
	default:
		// Like a pointer, so that an offset taken for an address fails, but the same in every replay.
		m.iova = 0x7f<<40 | p.engine.nic.Random()>>36<<12
	}
	var err error
	if m.mr, err = p.pd.Register(roce.Region{Memory: m, Length: uint64(len(buf)), IOVA: m.iova, Access: access}); err != nil {
		return nil, err
	}
	m.key = m.mr.Key()
	return m, nil
}

func (m *engineMR) Read(segments []roce.Segment) int {
	for _, s := range segments {
		copy(s.Data, m.buf[s.Addr:])
	}
	return len(segments)
}

func (m *engineMR) Write(segments []roce.Segment) int {
	for _, s := range segments {
		copy(m.buf[s.Addr:], s.Data)
	}
	return len(segments)
}

func (m *engineMR) IOVA() uint64 { return m.iova }
func (m *engineMR) LKey() uint32 { return m.key }
func (m *engineMR) RKey() uint32 { return m.key }
func (m *engineMR) Close() error { return m.close(m.mr.Close) }

func (m *engineMR) Load(to []byte, offset int) error {
	m.engine.nic.Poll() // the caller may be spinning
	m.engine.nic.Idle()
	return m.do(func() error { copy(to, m.buf[offset:]); return nil })
}

func (m *engineMR) Store(from []byte, offset int) error {
	return m.do(func() error { copy(m.buf[offset:], from); return nil })
}

type engineMW struct {
	engineObject
	mw  *roce.MW
	key uint32
}

func (p *enginePD) AllocMW(t roce.WindowType) (window backend.MW, err error) {
	err = p.do(func() error {
		mw, err := p.pd.AllocMW(t)
		if err == nil {
			window = &engineMW{p.child(), mw, mw.Key()}
		}
		return err
	})
	return window, err
}

func (w *engineMW) Key() uint32  { return w.key }
func (w *engineMW) Close() error { return w.close(func() error { w.mw.Close(); return nil }) }

type engineAH struct {
	engineObject
	ah *roce.AH
}

func (p *enginePD) CreateAH(path roce.Path) (handle backend.AH, err error) {
	err = p.do(func() error {
		ah, err := p.pd.CreateAH(path)
		if err == nil {
			handle = &engineAH{p.child(), ah}
		}
		return err
	})
	return handle, err
}

func (a *engineAH) Close() error { return a.close(func() error { a.ah.Close(); return nil }) }
