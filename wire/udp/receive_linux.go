package udp

import (
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

const (
	// inboxSlots is how many datagrams one refill reads. Under GRO each is a run of packets.
	inboxSlots = 16
	// headroom is the space before a datagram for its IP and UDP headers.
	headroom = 64
	slotLen  = headroom + 1<<16
	spareLen = 2 * slotLen
)

// An inbox holds datagrams that were read, and turns them back into IP packets.
//
// The packets of a run lie end to end, with no room for headers between them.
// Moving one packet to the spare buffer makes room for the headers of the
// next, so only every other packet is copied.
type inbox struct {
	messages  [inboxSlots]message
	envelopes [inboxSlots]envelope
	iovecs    [inboxSlots]unix.Iovec
	dsts      [inboxSlots]netip.Addr
	events    [inboxSlots / 2]unix.EpollEvent
	slots     []byte
	spare     []byte

	filled, next int // slots that hold a datagram; the first that is not yet begun

	// The datagram in hand: its headers, what is left of it in slots, and the length of its packets.
	ip      wire.IP
	at, end int
	segment int
	inHand  bool
}

func (in *inbox) init() {
	in.slots, in.spare = make([]byte, inboxSlots*slotLen), make([]byte, 0, spareLen)
	for i := range in.messages {
		in.iovecs[i].Base = &in.slots[i*slotLen+headroom]
		in.iovecs[i].SetLen(slotLen - headroom)
		in.messages[i].Iov = &in.iovecs[i]
		in.messages[i].SetIovlen(1)
		in.reset(i)
	}
}

// reset undoes what the kernel wrote in a message.
func (in *inbox) reset(i int) {
	in.envelopes[i].attach(&in.messages[i], len(in.envelopes[i].control))
}

func (in *inbox) pending() bool { return in.inHand || in.next < in.filled }

func (d *sockets) receive(packets [][]byte) (int, error) {
	if !d.poller.Enter() {
		return 0, net.ErrClosed
	}
	defer d.poller.Exit()
	if len(d.backlog.packets) > 0 {
		d.retryBacklog()
	}
	if !d.in.pending() {
		d.refill()
	}
	n := d.unpack(packets)
	d.schedule()
	return n, nil
}

// refill reads the sockets. The others go first, and all that have datagrams get equal shares of the slots.
func (d *sockets) refill() {
	in := &d.in
	// Asking for several ends with a try that finds none, and a lone datagram should not wait for that.
	most := inboxSlots
	if in.filled == 0 {
		most = 1
	}
	in.filled, in.next = 0, 0
	if len(d.others) > 0 {
		n, _ := unix.EpollWait(d.epoll, in.events[:], 0) // an interrupted call is repeated by the next refill
		n = max(n, 0)
		most = min(most, inboxSlots/(n+1))
		for _, event := range in.events[:n] {
			s := d.others[event.Fd]
			if event.Events&unix.EPOLLERR != 0 {
				d.readErrors(s)
			}
			s.usedAt = d.poller.Now()
			d.read(s, inboxSlots/(n+1))
		}
	}
	if d.failed.Load() && d.failed.Swap(false) {
		d.readErrors(d.unicast[0])
	}
	d.read(d.unicast[0], most)
}

func (d *sockets) read(s *socket, most int) {
	in := &d.in
	n, errno := s.transfer(unix.SYS_RECVMMSG, in.messages[in.filled:][:most], 0)
	if errno != 0 && errno != unix.EAGAIN {
		d.readErrors(s)
	}
	for range n {
		in.dsts[in.filled] = s.addr
		in.filled++
	}
}

// unpack hands out packets until the inbox is empty or there is no room for more.
func (d *sockets) unpack(packets [][]byte) (n int) {
	in := &d.in
	spare := in.spare
	room := headroom // free bytes before in.at; what earlier calls returned is free again
	for n < len(packets) && in.pending() {
		if !in.inHand {
			in.begin()
			room = headroom
			// The kernel loops multicast back to every member on this host, the sender included.
			if in.ip.Dst.IsMulticast() && in.ip.SrcPort == wire.Port && d.socketOf(in.ip.Src) != nil {
				in.inHand = false
				continue
			}
		}
		headers, size := in.ip.IPLen(), min(in.segment, in.end-in.at)
		switch start, stop := in.at-headers, in.at+size; {
		case room >= headers:
			in.ip.AppendIP(in.slots[start:start], size)
			packets[n], room = in.slots[start:stop:stop], 0
		case headers+size <= cap(spare):
			packet := append(in.ip.AppendIP(spare, size), in.slots[in.at:stop]...)
			packets[n], spare, room = packet[:len(packet):len(packet)], packet[len(packet):], room+size
		default:
			return n
		}
		n++
		in.at += size
		in.ip.ID++ // as a link of this package sends them, so that RecoverID has nothing to change
		in.inHand = in.at < in.end
	}
	return n
}

// begin takes the next datagram in hand.
func (in *inbox) begin() {
	i := in.next
	m, e := &in.messages[i], &in.envelopes[i]
	in.next, in.inHand = i+1, true
	in.at = i*slotLen + headroom
	in.end, in.segment = in.at+int(m.n), int(m.n)
	in.ip = wire.IP{Dst: in.dsts[i], HopLimit: assumedHopLimit}
	in.ip.Src, in.ip.SrcPort = e.peer.get()
	e.controls(m, func(kind controlKind, data []byte) {
		switch kind {
		case controlKind{unix.SOL_IP, unix.IP_TOS}:
			in.ip.TrafficClass = data[0]
		case controlKind{unix.SOL_IPV6, unix.IPV6_TCLASS}:
			in.ip.TrafficClass = uint8(native.Uint32(data))
		case controlKind{unix.SOL_IP, unix.IP_TTL}, controlKind{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}:
			in.ip.HopLimit = uint8(native.Uint32(data))
		case controlKind{unix.SOL_UDP, unix.UDP_GRO}:
			if size := int(native.Uint32(data)); size > 0 {
				in.segment = size
			}
		}
	})
	in.reset(i)
}
