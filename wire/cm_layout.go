package wire

import "net/netip"

// layout walks the fields of a message in their order on the wire. One
// description serves both directions, so they cannot disagree.
func (m *CMMessage) layout(c *bitCursor) {
	field(c, 8, &m.BaseVersion, &m.Class, &m.ClassVersion, &m.Method)
	field(c, 16, &m.Status)
	c.skip(16)
	field(c, 64, &m.TID)
	field(c, 16, &m.Kind)
	c.skip(16)
	field(c, 32, &m.Modifier)

	switch m.Kind {
	case CMReq:
		m.layoutReq(c)
	case CMRep:
		m.layoutRep(c)
	case CMMRA:
		field(c, 32, &m.LocalID, &m.RemoteID)
		field(c, 2, &m.About)
		c.skip(6)
		field(c, 5, &m.ServiceTimeout)
	case CMRej:
		field(c, 32, &m.LocalID, &m.RemoteID)
		field(c, 2, &m.About)
		c.skip(6)
		n := m.infoLen()
		field(c, 7, &n)
		c.skip(1)
		field(c, 16, &m.Reason)
		c.info(n, &m.Info)
	case CMRTU, CMDRep:
		field(c, 32, &m.LocalID, &m.RemoteID)
	case CMDReq:
		field(c, 32, &m.LocalID, &m.RemoteID)
		field(c, 24, &m.QPN)
	case CMSIDRReq:
		field(c, 32, &m.LocalID)
		field(c, 16, &m.PKey)
		c.skip(16)
		field(c, 64, &m.Service)
	case CMSIDRRep:
		field(c, 32, &m.LocalID)
		field(c, 8, &m.Result)
		n := m.infoLen()
		field(c, 8, &n)
		c.skip(16)
		field(c, 24, &m.QPN)
		c.skip(8)
		field(c, 64, &m.Service)
		field(c, 32, &m.QKey)
		c.info(n, &m.Info)
	}
}

func (m *CMMessage) layoutReq(c *bitCursor) {
	field(c, 32, &m.LocalID)
	c.skip(32)
	field(c, 64, &m.Service)
	field(c, 64, &m.GUID)
	c.skip(32)
	field(c, 32, &m.QKey)
	field(c, 24, &m.QPN)
	field(c, 8, &m.ResponderResources)
	c.skip(24)
	field(c, 8, &m.InitiatorDepth)
	c.skip(24)
	field(c, 5, &m.RemoteTimeout)
	field(c, 2, &m.Transport)
	c.flag(&m.FlowControl)
	field(c, 24, &m.StartPSN)
	field(c, 5, &m.LocalTimeout)
	field(c, 3, &m.Retry)
	field(c, 16, &m.PKey)
	field(c, 4, &m.MTU)
	c.skip(1)
	field(c, 3, &m.RNRRetry)
	field(c, 4, &m.MaxRetries)
	c.flag(&m.SRQ)
	field(c, 3, &m.ExtendedTransport)
	m.Path.layout(c)
	m.AltPath.layout(c)
}

func (p *CMPath) layout(c *bitCursor) {
	field(c, 16, &p.LocalLID, &p.RemoteLID)
	c.gid(&p.Local)
	c.gid(&p.Remote)
	field(c, 20, &p.FlowLabel)
	c.skip(6)
	field(c, 6, &p.Rate)
	field(c, 8, &p.TrafficClass, &p.HopLimit)
	field(c, 4, &p.SL)
	c.flag(&p.SubnetLocal)
	c.skip(3)
	field(c, 5, &p.AckTimeout)
	c.skip(3)
}

func (m *CMMessage) layoutRep(c *bitCursor) {
	field(c, 32, &m.LocalID, &m.RemoteID, &m.QKey)
	field(c, 24, &m.QPN)
	c.skip(8 + 32)
	field(c, 24, &m.StartPSN)
	c.skip(8)
	field(c, 8, &m.ResponderResources, &m.InitiatorDepth)
	field(c, 5, &m.AckDelay)
	field(c, 2, &m.Failover)
	c.flag(&m.FlowControl)
	field(c, 3, &m.RNRRetry)
	c.flag(&m.SRQ)
	c.skip(4)
	field(c, 64, &m.GUID)
}

const maxInfoLen = 72

func (m *CMMessage) infoLen() uint8 { return uint8(min(len(m.Info), maxInfoLen)) }

// A bitCursor reads big-endian bit fields from b, or writes them over its zeros.
type bitCursor struct {
	b       []byte
	at      int // in bits
	writing bool
}

func (c *bitCursor) skip(bits int) { c.at += bits }

// field moves consecutive fields of one width.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *bitCursor, width int, values ...*T) {
	for _, v := range values {
		for left := width; left > 0; {
			n := min(left, 8-c.at%8)
			shift, mask := 8-c.at%8-n, byte(1<<n-1)
			left -= n
			if c.writing {
				c.b[c.at/8] |= byte(*v>>left) & mask << shift
			} else {
				*v |= T(c.b[c.at/8]>>shift&mask) << left
			}
			c.at += n
		}
	}
}

func (c *bitCursor) flag(set *bool) {
	v := bit(*set, 1)
	field(c, 1, &v)
	if !c.writing {
		*set = v != 0
	}
}

func (c *bitCursor) gid(addr *netip.Addr) {
	b := (*[16]byte)(c.b[c.at/8:])
	c.skip(128)
	if c.writing {
		*b = addr.As16()
	} else if *b != [16]byte{} {
		*addr = netip.AddrFrom16(*b).Unmap()
	}
}

func (c *bitCursor) info(n uint8, info *[]byte) {
	b := c.b[c.at/8:][:min(n, maxInfoLen)]
	if c.writing {
		copy(b, *info)
	} else if n > 0 {
		*info = b
	}
}
