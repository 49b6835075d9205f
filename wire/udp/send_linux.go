package udp

import (
	"bytes"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

const (
	// One sendmmsg takes at most this many datagrams, and this many packets in all.
	outboxMessages = 64
	outboxPackets  = 256

	// A run is packets that go as one datagram, for the kernel to cut apart
	// (GSO). With all headers it must stay under 64 KiB.
	maxRunPackets = 64
	maxRunBytes   = 1<<16 - 128

	// The kernel takes longer to start on a piece of memory than it takes to copy
	// a packet of up to this size, so a run of those is joined into one piece first.
	maxJoined = 1100
)

// An outbox is the argument of one sendmmsg. It points into the caller's packets.
type outbox struct {
	messages  [outboxMessages]message
	envelopes [outboxMessages]envelope
	iovecs    [outboxPackets]unix.Iovec
	runs      [outboxMessages]int // the number of packets in each message
	joined    []byte
}

func (d *sockets) send(packets [][]byte) error {
	if !d.poller.Enter() {
		return net.ErrClosed
	}
	defer d.poller.Exit()
	if len(d.backlog.packets) > 0 {
		d.retryBacklog()
	}
	if len(d.backlog.packets) == 0 {
		packets = packets[d.transmit(packets):]
	}
	if len(packets) > 0 {
		d.postpone(packets)
	}
	d.schedule()
	if d.reports.Empty() {
		return nil
	}
	return d.reports.Take(d.poller.Now())
}

// transmit sends or drops packets until the kernel has no room, and returns how many.
func (d *sockets) transmit(packets [][]byte) (done int) {
	singly := 0 // packets before this one may not go in runs
	retried := -1
	for done < len(packets) {
		rest, runs := packets[done:], done >= singly
		if !runs {
			rest = packets[done:singly]
		}
		s, messages, err := d.plan(rest, runs)
		if err != nil {
			d.report(rest[0], err)
			done++
			continue
		}
		sent, errno := s.transfer(unix.SYS_SENDMMSG, messages, 0)
		for i := range sent {
			done += d.out.runs[i]
		}
		if sent == len(messages) {
			continue
		}
		// An ICMP error fails the next send on the socket, whatever its
		// destination. With a full receive buffer it does so without a trace in
		// the error queue. So a failure counts only if it happens twice.
		d.readErrors(s)
		switch run := d.out.runs[sent]; {
		case errno == 0: // sendmmsg keeps the reason to itself unless the first message fails
		case errno == unix.EAGAIN || errno == unix.ENOBUFS || errno == unix.ENOMEM:
			return done
		case retried != done:
			retried = done
		case run > 1 && (errno == unix.EIO || errno == unix.EINVAL || errno == unix.EMSGSIZE):
			s.gso = errno != unix.EIO // the interface cannot compute checksums
			singly = done + run
		default:
			d.report(packets[done], whyNot(s.addr, wire.Destination(packets[done]), errno))
			done += run
		}
	}
	return done
}

// plan fills the outbox with as many of the first packets as one socket can
// send in one call. An error concerns the very first.
func (d *sockets) plan(packets [][]byte, runs bool) (s *socket, messages []message, err error) {
	out := &d.out
	packets = packets[:min(len(packets), outboxPackets)]
	out.joined = out.joined[:0]
	n := 0
	for at := 0; at < len(packets) && n < outboxMessages; n++ {
		var ip wire.IP
		payload, err := ip.DecodeIP(packets[at])
		if n == 0 {
			if err != nil {
				return nil, nil, malformed(err)
			}
			if s = d.socketOf(ip.Src); s == nil || ip.SrcPort != wire.Port {
				return nil, nil, foreignSource(&ip)
			}
		} else if err != nil || ip.Src != s.addr || ip.SrcPort != wire.Port {
			break
		}
		run := packets[at : at+1]
		wire.SetID(run[0], 0)
		if runs && s.gso && len(run[0]) == ip.IPLen()+len(payload) {
			run = packets[at : at+extendRun(packets[at:], ip.Dst, ip.IPLen())]
		}
		m := &out.messages[n]
		m.Iov, out.runs[n] = &out.iovecs[at], len(run)
		m.SetIovlen(out.lay(at, payload, run[1:], ip.IPLen()))
		out.envelopes[n].address(m, &ip, s.ifindex, len(payload), len(run))
		at += len(run)
	}
	return s, out.messages[:n], nil
}

// lay sets the iovecs from at on to the UDP payloads of a run, and returns how many it took.
func (out *outbox) lay(at int, first []byte, rest [][]byte, headers int) int {
	if len(rest) == 0 || len(first) > maxJoined {
		out.point(at, first)
		for i, packet := range rest {
			out.point(at+1+i, packet[headers:])
		}
		return 1 + len(rest)
	}
	start := len(out.joined)
	out.joined = append(out.joined, first...)
	for _, packet := range rest {
		out.joined = append(out.joined, packet[headers:]...)
	}
	out.point(at, out.joined[start:])
	return 1
}

func (out *outbox) point(i int, payload []byte) {
	out.iovecs[i] = unix.Iovec{}
	if len(payload) > 0 {
		out.iovecs[i].Base = &payload[0]
		out.iovecs[i].SetLen(len(payload))
	}
}

// extendRun returns how many packets can go in one run with the first: those
// with its headers and its length, and then one that is shorter. It gives them
// the IPv4 IDs that the kernel will, which count up from 0.
func extendRun(packets [][]byte, dst netip.Addr, headers int) int {
	first := packets[0]
	n, total := 1, len(first)-headers
	for ; n < min(len(packets), maxRunPackets) && len(packets[n-1]) == len(first); n++ {
		next := packets[n]
		total += len(next) - headers
		if len(next) > len(first) || len(next) <= headers || total > maxRunBytes || !sameFlow(first, next) {
			break
		}
		if dst.Is4() && !wire.SetID(next, uint16(n)) {
			break
		}
	}
	return n
}

// sameFlow reports whether b has the version, traffic class, protocol, hop
// limit, addresses and ports of a. Both have whole IP and UDP headers.
func sameFlow(a, b []byte) bool {
	if a[0] != b[0] || a[1] != b[1] {
		return false
	}
	if a[0]>>4 == 4 {
		return [2]byte(a[8:]) == [2]byte(b[8:]) && [12]byte(a[12:]) == [12]byte(b[12:])
	}
	return bytes.Equal(a[6:44], b[6:44])
}

// address tells the kernel what ip says, and to cut a run into packets of segment bytes.
func (e *envelope) address(m *message, ip *wire.IP, ifindex, segment, packets int) {
	e.peer.set(ip.Dst, ifindex)
	var level, class, hops int32 = unix.SOL_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
	if ip.Dst.Is4() {
		level, class, hops = unix.SOL_IP, unix.IP_TOS, unix.IP_TTL
	}
	var data []byte
	n := 0
	if ip.TrafficClass != 0 {
		data, n = e.put(n, level, class, 4)
		native.PutUint32(data, uint32(ip.TrafficClass))
	}
	if ip.HopLimit != 0 { // the kernel refuses 0, and uses its default instead
		data, n = e.put(n, level, hops, 4)
		native.PutUint32(data, uint32(ip.HopLimit))
	}
	if packets > 1 {
		data, n = e.put(n, unix.SOL_UDP, unix.UDP_SEGMENT, 2)
		native.PutUint16(data, uint16(segment))
	}
	e.attach(m, n)
}
