package soft

import (
	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/engine/check"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/roce"
)

type enginePD struct {
	engineObject
	pd *roce.PD
}

// AllocPD makes a protection domain.
func (e *Engine) AllocPD() (pd backend.PD, err error) {
	err = e.do(func() error {
		if err := e.room(profile.PDs, "PDs", e.pds); err != nil {
			return err
		}
		e.pds++
		pd = &enginePD{engineObject{engine: e}, e.nic.Engine().AllocPD()}
		return nil
	})
	return pd, err
}

func (p *enginePD) Close() error { return p.close(uncounting(&p.engine.pds, p.pd.Close)) }

// uncounting adds to an object's release that it no longer counts against the device's limit.
func uncounting(count *int, release func() error) func() error {
	return func() error {
		err := release()
		if err == nil {
			*count--
		}
		return err
	}
}

func (p *enginePD) child() engineObject { return engineObject{engine: p.engine} }

// An engineMR is its own address space, in which an address is an index.
type engineMR struct {
	engineObject
	buf  []byte
	iova uint64
	key  uint32
	mr   *roce.MR

	checked *check.Region
}

func (p *enginePD) Register(buf []byte, iova *uint64, access roce.Access) (backend.MR, error) {
	return p.RegisterWithKey(buf, iova, nil, access)
}

// RegisterWithKey draws a key if that is nil.
func (p *enginePD) RegisterWithKey(buf []byte, iova *uint64, key *uint32, access roce.Access) (backend.MR, error) {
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
		m.iova = p.engine.drawIOVA()
	}
	spec := roce.Region{Memory: m, Length: uint64(len(buf)), IOVA: m.iova, Access: access, Key: key}
	err := p.engine.inspector.register(m, spec, func(spec roce.Region) (err error) {
		m.mr, err = p.pd.Register(spec)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.key = m.mr.Key()
	return m, nil
}

// drawIOVA returns something like a pointer, so that an offset taken for an address fails, but the same in every replay.
func (e *Engine) drawIOVA() uint64 { return 0x7f<<40 | e.nic.Random()>>36<<12 }

func (m *engineMR) Reregister(domain backend.PD, buf []byte, access roce.Access) error {
	return m.do(func() error {
		p, ok := domain.(*enginePD)
		if !ok || p.engine != m.engine || p.closed {
			return backend.Foreign("PD")
		}
		iova := m.iova
		if access&roce.ZeroBased != 0 {
			iova = 0
		} else if &buf[0] != &m.buf[0] {
			iova = m.engine.drawIOVA()
		}
		spec := roce.Region{Memory: m, Length: uint64(len(buf)), IOVA: iova, Access: access}
		err := m.engine.inspector.register(m, spec, func(spec roce.Region) error { return m.mr.Reregister(p.pd, spec) })
		if err == nil {
			m.buf, m.iova = buf, iova
		}
		return err
	})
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

func (m *engineMR) Close() error {
	return m.close(func() error {
		m.engine.inspector.closingRegion(m)
		err := m.mr.Close()
		if err == nil {
			m.engine.inspector.closedRegion(m)
		}
		return err
	})
}

func (m *engineMR) Load(to []byte, offset int) error {
	m.engine.inspector.waiting()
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
		if err := p.engine.room(profile.AHs, "address handles", p.engine.ahs); err != nil {
			return err
		}
		ah, err := p.pd.CreateAH(path)
		if err == nil {
			p.engine.ahs++
			handle = &engineAH{p.child(), ah}
		}
		return err
	})
	return handle, err
}

func (a *engineAH) Close() error {
	return a.close(func() error { a.ah.Close(); a.engine.ahs--; return nil })
}
