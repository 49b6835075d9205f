package conformance

import (
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// invalid returns a case's body. The last of the packets is an invalid request.
// They may use a buffer of 4 MTUs, and find a receive of that size if the device has receives.
func invalid(script func(t *T, b Buffer) []Packet) func(*T) {
	return func(t *T) {
		qp, b := t.RC(), t.Buffer(4*t.MTU())
		var r *Posted
		if t.takesReceives() {
			r = qp.PostRecv(t.Buffer(4 * t.MTU()))
		}
		packets := script(t, b)
		b.Undefine()
		qp.Inject(packets...)
		refuses(qp, len(packets)-1, wire.NakInvalidRequest)
		if r != nil {
			r.Fails()
		}
	}
}

// opcodeCases are about opcodes that are out of place.
var opcodeCases = []Case{{
	Name: "responder/opcode/middle-alone",
	Rule: "A middle packet with no message in progress is an invalid request.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendMiddle, 0).Data(t.Data(t.MTU()))}
	}),
}, {
	Name: "responder/opcode/last-alone",
	Rule: "A last packet after a message has ended is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Write(0, b.Remote(), t.Data(8)), Op(wire.RCWriteLast, 1).Data(t.Data(8))}
	}),
}, {
	Name: "responder/opcode/first-again",
	Rule: "A message cannot start before the one in progress has ended.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())), Op(wire.RCSendFirst, 1).Data(t.Data(t.MTU()))}
	}),
}, {
	Name: "responder/opcode/write-ends-send",
	Rule: "A SEND cannot go on as a WRITE.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())), Op(wire.RCWriteLast, 1).Data(t.Data(8))}
	}),
}, {
	Name: "responder/opcode/send-ends-write",
	Rule: "A WRITE cannot go on as a SEND.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), t.MTU()+8).Data(t.Data(t.MTU())), Op(wire.RCSendLast, 1).Data(t.Data(8))}
	}),
}, {
	Name: "responder/opcode/read-inside-write",
	Rule: "A new READ cannot come between the packets of a message.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 2*t.MTU()).Data(t.Data(t.MTU())), Read(1, b.Remote(), 8)}
	}),
}, {
	Name: "responder/opcode/reserved",
	Rule: "A reserved RC opcode with the expected PSN is an invalid request.",
	Run: invalid(func(*T, Buffer) []Packet {
		return []Packet{Op(0x1f, 0).AckReq(true)}
	}),
}, {
	Name: "responder/opcode/event",
	Rule: "An invalid request that concerns no receive is reported by an asynchronous event.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Op(wire.RCWriteLast, 0).Data(t.Data(8)))
		refuses(qp, 0, wire.NakInvalidRequest)
		qp.ExpectEvent(verbs.EventQPRequestError)
	},
}}

// lengthCases are about payloads that do not suit the MTU or the RETH.
var lengthCases = []Case{{
	Name: "responder/length/over-mtu",
	Rule: "A payload that is longer than the path MTU is an invalid request.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendOnly, 0).Data(t.Data(t.MTU() + 4))}
	}),
}, {
	Name: "responder/length/short-first",
	Rule: "A first packet must carry a whole MTU.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU() - 4)).AckReq(true)}
	}),
}, {
	Name: "responder/length/short-middle",
	Rule: "A middle packet must carry a whole MTU.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 3*t.MTU()).Data(t.Data(t.MTU())), Op(wire.RCWriteMiddle, 1).Data(t.Data(t.MTU() / 2))}
	}),
}, {
	Name: "responder/length/padded-first",
	Rule: "Only the last packet of a message may have a pad, even if payload and pad make up the MTU.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 2*t.MTU()).Data(t.Data(t.MTU() - 1))}
	}),
}, {
	Name: "responder/length/empty-last",
	Rule: "A last packet carries at least one byte.",
	Run: invalid(func(t *T, _ Buffer) []Packet {
		return []Packet{Op(wire.RCSendFirst, 0).Data(t.Data(t.MTU())), Op(wire.RCSendLast, 1)}
	}),
}, {
	Name: "responder/length/write-short",
	Rule: "A WRITE with fewer bytes than its RETH says is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteOnly, 0).At(b.Remote(), 16).Data(t.Data(8))}
	}),
}, {
	Name: "responder/length/write-ends-early",
	Rule: "A WRITE whose last packet is full, but comes before the RETH's length is reached, is an invalid request.",
	Run: invalid(func(t *T, b Buffer) []Packet {
		return []Packet{Op(wire.RCWriteFirst, 0).At(b.Remote(), 3*t.MTU()).Data(t.Data(t.MTU())), Op(wire.RCWriteLast, 1).Data(t.Data(t.MTU()))}
	}),
}, {
	Name: "responder/length/write-long",
	Rule: "A WRITE with more bytes than its RETH says is an invalid request, and stores none beyond that length.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		b.Slice(0, t.MTU()+8).Undefine()
		qp.Inject(Op(wire.RCWriteFirst, 0).At(b.Remote(), t.MTU()+8).Data(t.Data(t.MTU())), Op(wire.RCWriteLast, 1).Data(t.Data(16)))
		refuses(qp, 1, wire.NakInvalidRequest)
	},
}, {
	Name: "responder/length/huge-read",
	Rule: "No message is longer than 2 GiB, so a READ that asks for more is refused.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Read(0, t.Buffer(8).Remote(), 0).With("", func(p *wire.Packet) { p.RETH.Length = 1<<32 - 1 }))
		refuses(qp, 0, wire.NakInvalidRequest, wire.NakRemoteAccess)
	},
}}

// denied returns a case's body. The request, for a buffer of 64 bytes, gets a remote access NAK and changes nothing.
func denied(memory func(*T, int) Buffer, request func(t *T, b Buffer) Packet) func(*T) {
	return func(t *T) {
		qp := t.RC()
		qp.Inject(request(t, memory(t, 64)))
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

func regionWith(config RegionConfig) func(*T, int) Buffer {
	return func(t *T, n int) Buffer { return t.Region(n, config) }
}

func without(right verbs.Access) func(*T, int) Buffer {
	return regionWith(RegionConfig{Access: FullAccess &^ right})
}

// wrongKey flips bits of a key.
func wrongKey(b Buffer, bits uint32) verbs.Remote {
	return verbs.Remote{Addr: b.Remote().Addr, Key: b.Remote().Key ^ bits}
}

var open = RegionConfig{Access: FullAccess}

// accessCases are about keys, rights and bounds.
var accessCases = []Case{{
	Name: "responder/access/write-key",
	Rule: "A WRITE with an unknown key gets a remote access NAK, and breaks the QP.",
	Run: denied((*T).Buffer, func(t *T, b Buffer) Packet {
		return Write(0, wrongKey(b, 0x400000), t.Data(8))
	}),
}, {
	Name: "responder/access/read-key",
	Rule: "All 32 bits of a key count: a READ whose key is wrong only in its low byte is refused.",
	Run: denied((*T).Buffer, func(_ *T, b Buffer) Packet {
		return Read(0, wrongKey(b, 1), 8)
	}),
}, {
	Name: "responder/access/atomic-key",
	Rule: "An atomic with an unknown key is refused.",
	Run: denied((*T).Buffer, func(_ *T, b Buffer) Packet {
		return CompareSwap(0, wrongKey(b, 0x400000), 0, 1)
	}),
}, {
	Name: "responder/access/write-right",
	Rule: "A WRITE needs remote write access to its region.",
	Run:  denied(without(verbs.RemoteWrite), writeTo),
}, {
	Name: "responder/access/read-right",
	Rule: "A READ needs remote read access to its region.",
	Run:  denied(without(verbs.RemoteRead), readFrom),
}, {
	Name: "responder/access/atomic-right",
	Rule: "An atomic needs remote atomic access: the rights to read and write are not enough.",
	Run:  denied(without(verbs.RemoteAtomic), addTo),
}, {
	Name: "responder/access/other-pd",
	Rule: "A key serves only the QPs of its own PD.",
	Run:  denied(regionWith(RegionConfig{Access: FullAccess, OtherPD: true}), writeTo),
}, {
	Name: "responder/access/closed",
	Rule: "The key of a region that has been closed is refused.",
	Run: denied(regionWith(open), func(t *T, b Buffer) Packet {
		b.Deregister()
		return writeTo(t, b)
	}),
}, {
	Name: "responder/access/write-past-end",
	Rule: "A WRITE that passes the end of its region by one byte is refused, and stores nothing.",
	Run: denied((*T).regionEnd, func(t *T, b Buffer) Packet {
		return Write(0, b.Remote().Add(57), t.Data(8))
	}),
}, {
	Name: "responder/access/before-start",
	Rule: "A READ that starts one byte before its region is refused.",
	Run: denied((*T).regionStart, func(_ *T, b Buffer) Packet {
		return Read(0, b.Remote().Add(-1), 8)
	}),
}, {
	Name: "responder/access/read-past-end",
	Rule: "A READ that passes the end of its region by one byte is refused.",
	Run: denied((*T).regionEnd, func(_ *T, b Buffer) Packet {
		return Read(0, b.Remote(), 65)
	}),
}, {
	Name: "responder/access/atomic-past-end",
	Rule: "An atomic on the word after its region is refused.",
	Run: denied((*T).regionEnd, func(_ *T, b Buffer) Packet {
		return FetchAdd(0, b.Remote().Add(64+int(-b.Remote().Addr&7)), 1)
	}),
}, {
	Name: "responder/access/address-wraps",
	Rule: "A range whose end wraps past 2⁶⁴ lies in no region.",
	Run: denied((*T).Buffer, func(_ *T, b Buffer) Packet {
		return Read(0, verbs.Remote{Addr: 1<<64 - 4, Key: b.Remote().Key}, 8)
	}),
}, {
	Name: "responder/access/long-write",
	Rule: "A long WRITE that would pass the end of its region is refused, at the packet that does so or earlier.",
	Run: func(t *T) {
		qp, b := t.RC(), t.regionEnd(t.MTU()+8)
		b.Undefine()
		qp.Inject(Write(0, b.Remote(), t.Data(t.MTU()+16)))
		qp.ExpectAny(Nak(0, wire.NakRemoteAccess), Nak(1, wire.NakRemoteAccess))
	},
}, {
	Name: "responder/access/closed-midway",
	Rule: "Once a region is closed, the rest of a WRITE in progress does not reach it.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Region(2*t.MTU(), open), t.Data(2*t.MTU())
		packets := qp.Cut(Write(0, b.Remote(), data))
		qp.Inject(packets[0].AckReq(true))
		qp.Expect(Ack(0))
		b.Expect(data[:t.MTU()])
		b.Deregister()
		qp.Inject(packets[1])
		refuses(qp, 1, wire.NakRemoteAccess)
	},
}, {
	Name: "responder/access/qp-write",
	Rule: "A QP that does not allow remote writes refuses a WRITE, whatever its key allows.",
	Run:  disabled(verbs.RemoteWrite, writeTo),
}, {
	Name: "responder/access/qp-read",
	Rule: "A QP that does not allow remote reads refuses a READ.",
	Run:  disabled(verbs.RemoteRead, readFrom),
}, {
	Name: "responder/access/qp-atomic",
	Rule: "A QP that does not allow atomics refuses one.",
	Run:  disabled(verbs.RemoteAtomic, addTo),
}, {
	Name: "responder/access/earlier-and-later",
	Rule: "The requests before a refused one are carried out and answered first. Those after it are not.",
	Run: func(t *T) {
		qp, b, data := t.RC(), t.Buffer(2*t.MTU()), t.Data(8)
		r := qp.PostRecv(t.Buffer(8))
		qp.Inject(Send(0, data), Read(1, b.Remote(), b.Len()), Write(3, far, data), Write(4, t.Buffer(8).Remote(), data))
		qp.Expect(Response(1, b.Bytes()))
		refuses(qp, 3, wire.NakRemoteAccess)
		r.Receives(data)
	},
}, {
	Name: "responder/access/flushes",
	Rule: "When a refused request breaks the QP, its receives are flushed in order.",
	Run: func(t *T) {
		qp := t.RC()
		first, second := qp.PostRecv(), qp.PostRecv()
		qp.Inject(Read(0, far, 8))
		refuses(qp, 0, wire.NakRemoteAccess)
		first.Completes(verbs.Flushed)
		second.Completes(verbs.Flushed)
	},
}, {
	Name: "responder/access/event",
	Rule: "An access error that concerns no receive is reported by an asynchronous event.",
	Run: func(t *T) {
		qp := t.RC()
		qp.Inject(Read(0, far, 8))
		refuses(qp, 0, wire.NakRemoteAccess)
		qp.ExpectEvent(verbs.EventQPAccessError)
	},
}}
