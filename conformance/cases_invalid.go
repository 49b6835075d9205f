package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// invalid returns a case's body. The last of the packets is an invalid request.
// They may use a buffer of 4 MTUs, and find a receive of that size.
func invalid(script func(t *T, b Buffer) []Packet) func(*T) {
	return func(t *T) {
		qp, b := t.RC(), t.Buffer(4*MTU)
		r, packets := qp.PostRecv(t.Buffer(4*MTU)), script(t, b)
		b.Undefine()
		qp.Inject(packets...)
		refuses(qp, len(packets)-1, wire.NakInvalidRequest)
		r.Fails()
	}
}

// opcodeCases are about opcodes that are out of place.
var opcodeCases = []Case{
	{"responder/opcode/middle-alone", "A middle packet with no message in progress is an invalid request.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendMiddle, 0).Data(t.Data(MTU))}
	})},
	{"responder/opcode/last-alone", "A last packet after a message has ended is an invalid request.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Write(0, b.Remote(), t.Data(8)), Op(wire.RCWriteLast, 1).Data(t.Data(8))}
	})},
	{"responder/opcode/first-again", "A message cannot start before the one in progress has ended.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(MTU)), Op(wire.RCSendFirst, 1).Data(t.Data(MTU))}
	})},
	{"responder/opcode/write-ends-send", "A SEND cannot go on as a WRITE.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(MTU)), Op(wire.RCWriteLast, 1).Data(t.Data(8))}
	})},
	{"responder/opcode/send-ends-write", "A WRITE cannot go on as a SEND.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), MTU+8).Data(t.Data(MTU)), Op(wire.RCSendLast, 1).Data(t.Data(8))}
	})},
	{"responder/opcode/read-inside-write", "A new READ cannot come between the packets of a message.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 2*MTU).Data(t.Data(MTU)), Read(1, b.Remote(), 8)}
	})},
	{"responder/opcode/reserved", "A reserved RC opcode with the expected PSN is an invalid request.", invalid(func(*T, Buffer) []Packet {
		return []Packet{Op(0x1f, 0).AckReq(true)}
	})},
	{"responder/opcode/event", "An invalid request that concerns no receive is reported by an asynchronous event.", func(t *T) {
		qp := t.RC()
		qp.Inject(Op(wire.RCWriteLast, 0).Data(t.Data(8)))
		refuses(qp, 0, wire.NakInvalidRequest)
		qp.ExpectEvent(verbs.EventQPRequestError)
	}},
}

// lengthCases are about payloads that do not suit the MTU or the RETH.
var lengthCases = []Case{
	{"responder/length/over-mtu", "A payload that is longer than the path MTU is an invalid request.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendOnly, 0).Data(t.Data(MTU + 4))}
	})},
	{"responder/length/short-first", "A first packet must carry a whole MTU.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(MTU - 4)).AckReq(true)}
	})},
	{"responder/length/short-middle", "A middle packet must carry a whole MTU.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 3*MTU).Data(t.Data(MTU)), Op(wire.RCWriteMiddle, 1).Data(t.Data(MTU / 2))}
	})},
	{"responder/length/padded-first", "Only the last packet of a message may have a pad, even if payload and pad make up the MTU.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 2*MTU).Data(t.Data(MTU - 1))}
	})},
	{"responder/length/empty-last", "A last packet carries at least one byte.", invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(MTU)), Op(wire.RCSendLast, 1)}
	})},
	{"responder/length/write-short", "A WRITE with fewer bytes than its RETH says is an invalid request.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteOnly, 0).At(b.Remote(), 16).Data(t.Data(8))}
	})},
	{"responder/length/write-ends-early", "A WRITE whose last packet is full, but comes before the RETH's length is reached, is an invalid request.", invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 3*MTU).Data(t.Data(MTU)), Op(wire.RCWriteLast, 1).Data(t.Data(MTU))}
	})},
	{"responder/length/write-long", "A WRITE with more bytes than its RETH says is an invalid request, and stores none beyond that length.", func(t *T) {
		qp, b := t.RC(), t.Buffer(2*MTU)
		b.Slice(0, MTU+8).Undefine()
		qp.Inject(Op(wire.RCWriteFirst, 0).At(b.Remote(), MTU+8).Data(t.Data(MTU)), Op(wire.RCWriteLast, 1).Data(t.Data(16)))
		refuses(qp, 1, wire.NakInvalidRequest)
	}},
	{"responder/length/huge-read", "No message is longer than 2 GiB, so a READ that asks for more is refused.", func(t *T) {
		qp := t.RC()
		qp.Inject(Read(0, t.Buffer(8).Remote(), 0).With("", func(p *wire.Packet) { p.RETH.Length = 1<<32 - 1 }))
		refuses(qp, 0, wire.NakInvalidRequest, wire.NakRemoteAccess)
	}},
}

// denied returns a case's body. The request, for a region of 64 bytes, gets a remote access NAK and changes nothing.
func denied(config RegionConfig, request func(t *T, b Buffer) Packet) func(*T) {
	return func(t *T) {
		qp := t.RC()
		qp.Inject(request(t, t.Region(64, config)))
		refuses(qp, 0, wire.NakRemoteAccess)
	}
}

// disabled returns a case's body. The QP lacks a right that the request needs, and that its key has.
// Descriptions of that error give either NAK.
func disabled(right verbs.Access, request func(t *T, b Buffer) Packet) func(*T) {
	return func(t *T) {
		qp := t.RC(func(s *Setup) { s.Access &^= right })
		qp.Inject(request(t, t.Buffer(8)))
		refuses(qp, 0, wire.NakInvalidRequest, wire.NakRemoteAccess)
	}
}

func writeTo(t *T, b Buffer) Packet  { return Write(0, b.Remote(), t.Data(8)) }
func readFrom(_ *T, b Buffer) Packet { return Read(0, b.Remote(), 8) }
func addTo(_ *T, b Buffer) Packet    { return FetchAdd(0, b.Remote(), 1) }

func without(right verbs.Access) RegionConfig { return RegionConfig{Access: FullAccess &^ right} }

// wrongKey flips bits of a key.
func wrongKey(b Buffer, bits uint32) verbs.Remote {
	return verbs.Remote{Addr: b.Remote().Addr, Key: b.Remote().Key ^ bits}
}

var open = RegionConfig{Access: FullAccess}

// accessCases are about keys, rights and bounds.
var accessCases = []Case{
	{"responder/access/write-key", "A WRITE with an unknown key gets a remote access NAK, and breaks the QP.", denied(open, func(t *T, b Buffer) Packet {
		return Write(0, wrongKey(b, 0x400000), t.Data(8))
	})},
	{"responder/access/read-key", "All 32 bits of a key count: a READ whose key is wrong only in its low byte is refused.", denied(open, func(_ *T, b Buffer) Packet {
		return Read(0, wrongKey(b, 1), 8)
	})},
	{"responder/access/atomic-key", "An atomic with an unknown key is refused.", denied(open, func(_ *T, b Buffer) Packet {
		return CompareSwap(0, wrongKey(b, 0x400000), 0, 1)
	})},
	{"responder/access/write-right", "A WRITE needs remote write access to its region.", denied(without(verbs.RemoteWrite), writeTo)},
	{"responder/access/read-right", "A READ needs remote read access to its region.", denied(without(verbs.RemoteRead), readFrom)},
	{"responder/access/atomic-right", "An atomic needs remote atomic access: the rights to read and write are not enough.", denied(without(verbs.RemoteAtomic), addTo)},
	{"responder/access/other-pd", "A key serves only the QPs of its own PD.", denied(RegionConfig{Access: FullAccess, OtherPD: true}, writeTo)},
	{"responder/access/closed", "The key of a region that has been closed is refused.", denied(open, func(t *T, b Buffer) Packet {
		b.Deregister()
		return writeTo(t, b)
	})},
	{"responder/access/write-past-end", "A WRITE that passes the end of its region by one byte is refused, and stores nothing.", denied(open, func(t *T, b Buffer) Packet {
		return Write(0, b.Remote().Add(57), t.Data(8))
	})},
	{"responder/access/before-start", "A READ that starts one byte before its region is refused.", denied(open, func(_ *T, b Buffer) Packet {
		return Read(0, b.Remote().Add(-1), 8)
	})},
	{"responder/access/read-past-end", "A READ that passes the end of its region by one byte is refused.", denied(open, func(_ *T, b Buffer) Packet {
		return Read(0, b.Remote(), 65)
	})},
	{"responder/access/atomic-past-end", "An atomic on the word after its region is refused.", denied(open, func(_ *T, b Buffer) Packet {
		return FetchAdd(0, b.Remote().Add(64), 1)
	})},
	{"responder/access/address-wraps", "A range whose end wraps past 2⁶⁴ lies in no region.", denied(open, func(_ *T, b Buffer) Packet {
		return Read(0, verbs.Remote{Addr: 1<<64 - 4, Key: b.Remote().Key}, 8)
	})},
	{"responder/access/long-write", "A long WRITE that would pass the end of its region is refused, at the packet that does so or earlier.", func(t *T) {
		qp, b := t.RC(), t.Region(MTU+8, open)
		b.Undefine()
		qp.Inject(Write(0, b.Remote(), t.Data(MTU+16)))
		qp.ExpectAny(Nak(0, wire.NakRemoteAccess), Nak(1, wire.NakRemoteAccess))
	}},
	{"responder/access/closed-midway", "Once a region is closed, the rest of a WRITE in progress does not reach it.", func(t *T) {
		qp, b, data := t.RC(), t.Region(2*MTU, open), t.Data(2*MTU)
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0].AckReq(true))
		qp.Expect(Ack(0))
		b.Expect(data[:MTU])
		b.Deregister()
		qp.Inject(packets[1])
		refuses(qp, 1, wire.NakRemoteAccess)
	}},
	{"responder/access/qp-write", "A QP that does not allow remote writes refuses a WRITE, whatever its key allows.", disabled(verbs.RemoteWrite, writeTo)},
	{"responder/access/qp-read", "A QP that does not allow remote reads refuses a READ.", disabled(verbs.RemoteRead, readFrom)},
	{"responder/access/qp-atomic", "A QP that does not allow atomics refuses one.", disabled(verbs.RemoteAtomic, addTo)},
	{"responder/access/earlier-and-later", "The requests before a refused one are carried out and answered first. Those after it are not.", func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*MTU), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data), Read(1, b.Remote(), b.Len()), Write(3, far, data), Write(4, t.Buffer(8).Remote(), data))
		qp.Expect(Response(1, b.Bytes()))
		refuses(qp, 3, wire.NakRemoteAccess)
		r.Receives(data)
	}},
	{"responder/access/flushes", "When a refused request breaks the QP, its receives are flushed in order.", func(t *T) {
		qp := t.RC()
		first, second := qp.PostRecv(), qp.PostRecv()
		qp.Inject(Read(0, far, 8))
		refuses(qp, 0, wire.NakRemoteAccess)
		first.Completes(verbs.Flushed)
		second.Completes(verbs.Flushed)
	}},
	{"responder/access/event", "An access error that concerns no receive is reported by an asynchronous event.", func(t *T) {
		qp := t.RC()
		qp.Inject(Read(0, far, 8))
		refuses(qp, 0, wire.NakRemoteAccess)
		qp.ExpectEvent(verbs.EventQPAccessError)
	}},
}
