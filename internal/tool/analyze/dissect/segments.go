package dissect

import "github.com/softrdma/softrdma/wire"

// segments is a UDP payload that holds packets of one size, and perhaps a shorter last one.
type segments struct {
	rest   []byte
	size   int
	packet []byte // the current one, with headers of its own
}

// split looks for a boundary at which the first part has a valid ICRC and a
// BTH follows, and makes that part the current packet.
func (d *Dissector) split() bool {
	const smallest, maxTries = wire.BTHLen + wire.ICRCLen, 8
	if d.content != RoCEv2 || d.segments.rest != nil {
		return false
	}
	all, tries := d.transport, 0
	for at := smallest; at <= min(len(all)-smallest, wire.MaxPacket) && tries < maxTries; at += 4 {
		if all[at+2] != all[2] || all[at+3] != all[3] || all[at+1]&0xf != 0 || !wire.Opcode(all[at]).Known() {
			continue
		}
		if tries++; wire.Verify(d.rebuild(all[:at])) {
			d.segments.rest, d.segments.size = all, at
			d.outer.ID--
			return d.nextSegment()
		}
	}
	return false
}

func (d *Dissector) rebuild(transport []byte) []byte {
	d.segments.packet = append(d.outer.AppendIP(d.segments.packet[:0], len(transport)), transport...)
	return d.segments.packet
}

// nextSegment numbers the packets as the kernel does when it cuts them apart.
func (d *Dissector) nextSegment() bool {
	s := &d.segments
	n := min(s.size, len(s.rest))
	if n < wire.BTHLen+wire.ICRCLen {
		return false
	}
	if d.outer.Dst.Is4() {
		d.outer.ID++
	} else {
		d.outer.ID = 0
	}
	d.packet = d.rebuild(s.rest[:n])
	d.transport, d.size, s.rest = d.packet[len(d.packet)-n:], len(d.packet), s.rest[n:]
	return true
}
