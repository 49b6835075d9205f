package dissect

import (
	"bytes"
	"errors"
	"net/netip"

	"github.com/softrdma/softrdma/wire"
)

// A PauseFrame is one of PFC (802.1Qbb) or of link-level flow control (802.3x).
type PauseFrame struct {
	Port       [6]byte   // the sender's MAC address
	Link       bool      // it is of 802.3x, and has the same time for all priorities
	Priorities uint8     // a bit for each that it names
	Quanta     [8]uint16 // of 512 bit times; 0 resumes
}

func (d *Dissector) pause(b []byte) Content {
	const linkPause, priorityPause = 0x0001, 0x0101
	f := &d.Pause
	*f = PauseFrame{}
	copy(f.Port[:], d.sender)
	switch {
	case len(b) >= 4 && be.Uint16(b) == linkPause:
		f.Link, f.Priorities = true, 0xff
		for i := range f.Quanta {
			f.Quanta[i] = be.Uint16(b[2:])
		}
	case len(b) >= 20 && be.Uint16(b) == priorityPause:
		f.Priorities = b[3]
		for i := range f.Quanta {
			f.Quanta[i] = be.Uint16(b[4+2*i:])
		}
	default:
		return OtherEthernet
	}
	return Pause
}

// tcp looks for the handshake of MPA (RFC 5044), with which iWARP starts.
func tcp(b []byte) Content {
	if len(b) > 12 && bytes.HasPrefix(after(b, int(b[12]>>4)*4), []byte("MPA ID Re")) {
		return IWARP
	}
	return TCP
}

// A Stray is a UDP packet for another port than RoCE's that starts with a plausible BTH.
type Stray struct {
	Src, Dst netip.Addr
	Port     uint16
	Opcode   wire.Opcode
	Sure     bool // it has a valid ICRC, or comes from RoCE's port
}

// Stray examines a frame whose content is [UDP].
func (d *Dissector) Stray() (s Stray, ok bool) {
	b, start := d.datagram, 20
	if b[0]>>4 == 6 {
		start = grhLen
	}
	const udpLen, partition = 8, 0x7fff
	if len(b) < start+udpLen+wire.BTHLen {
		return s, false
	}
	bth := b[start+udpLen:]
	if s.Opcode = wire.Opcode(bth[0]); !s.Opcode.Known() || bth[1]&0xf != 0 {
		return s, false
	}
	s.Port, s.Sure = be.Uint16(b[start+2:]), be.Uint16(b[start:]) == wire.Port || wire.Verify(b)
	if s.Dst = wire.Destination(b); start == grhLen {
		s.Src = netip.AddrFrom16([16]byte(b[8:]))
	} else {
		s.Src = netip.AddrFrom4([4]byte(b[12:]))
	}
	return s, s.Sure || be.Uint16(bth[2:])&partition == partition
}

// icmp looks for an error that quotes a RoCEv2 packet.
func (d *Dissector) icmp(protocol byte, b []byte) Content {
	var quoted wire.IP
	if _, err := quoted.DecodeIP(after(b, 8)); !quoted.Dst.IsValid() || errors.Is(err, wire.ErrNotRoCE) {
		return ICMP
	}
	d.Complaint = Complaint{Src: quoted.Src, Dst: quoted.Dst}
	kind, code, v4 := b[0], b[1], protocol == protocolICMP
	switch {
	case v4 && kind == 3 && code == 4, !v4 && kind == 2:
		d.Complaint.MTU = int(be.Uint16(b[6:]))
	case v4 && kind == 3 && code == 3, !v4 && kind == 1 && code == 4:
		d.Complaint.PortClosed = true
	case v4 && kind == 3, !v4 && kind == 1:
	default:
		return ICMP
	}
	return Unreachable
}
