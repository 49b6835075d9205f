package conformance

import (
	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// acked returns a case's body. Work on a buffer of some packets and bytes makes a message, and completes at its ACK.
func acked(packets, bytes int, work Work, message func(data []byte) Packet) func(*T) {
	return func(t *T) {
		qp, work := oneWay(t.RC()), work
		work.Local = t.Buffer(packets*t.MTU() + bytes)
		w := qp.Post(work)
		completes(qp, w, qp.Expect(message(work.Local.Bytes())).Seq)
	}
}

// oneWay lets a case run on a device that completes a request as soon as it has sent it.
func oneWay(qp *QP) *QP {
	qp.oneWay = true
	return qp
}

// completes acknowledges a request, if the device waits for that, and expects it to succeed.
func completes(qp *QP, w *Posted, psn int) {
	if qp.t.has(protocol.HasAcks) {
		qp.Inject(Ack(psn))
	}
	w.Succeeds()
}

func plainSend(data []byte) Packet  { return Send(0, data).Solicited(false) }
func plainWrite(data []byte) Packet { return Write(0, far, data) }

// sendCases are about the packets of an RC requester's SENDs and WRITEs.
var sendCases = []Case{{
	Name: "requester/send/only",
	Rule: "A SEND that fits the MTU is one packet with the starting PSN, padded to a whole word.",
	Run:  acked(0, 21, Work{}, plainSend),
}, {
	Name: "requester/send/empty",
	Rule: "An empty SEND is one packet with no payload.",
	Run:  acked(0, 0, Work{}, plainSend),
}, {
	Name: "requester/send/segments",
	Rule: "A long SEND is a first, middle and last packets, all full but the last.",
	Run:  acked(3, 1, Work{}, plainSend),
}, {
	Name: "requester/send/exact",
	Rule: "A SEND of a whole number of MTUs ends with a full packet, and not an empty one.",
	Run:  acked(2, 0, Work{}, plainSend),
}, {
	Name: "requester/send/immediate",
	Rule: "A SEND's immediate data has a header of its own.",
	Run: acked(0, 8, Work{Imm: 0x01020304}, func(data []byte) Packet {
		return Send(0, data).Imm(0x01020304)
	}),
}, {
	Name: "requester/send/immediate-last",
	Rule: "Of a long SEND, only the last packet has the immediate data.",
	Run: acked(2, 1, Work{Imm: 6}, func(data []byte) Packet {
		return Send(0, data).Imm(6)
	}),
}, {
	Name: "requester/send/invalidate",
	Rule: "A SEND with invalidate names its key in its last packet.",
	Run: acked(1, 1, Work{Invalidate: 0x1234}, func(data []byte) Packet {
		return Send(0, data).Invalidate(0x1234)
	}),
}, {
	Name: "requester/send/solicited",
	Rule: "A solicited SEND has that bit in its last packet alone.",
	Run: acked(1, 1, Work{Solicited: true}, func(data []byte) Packet {
		return Send(0, data).Solicited(true)
	}),
}, {
	Name: "requester/send/gather",
	Rule: "A message joins its spans, and its packets do not end where they do.",
	Run: func(t *T) {
		qp, a, b, c := oneWay(t.RC()), t.Buffer(3), t.Buffer(t.MTU()+6), t.Buffer(t.MTU())
		w := qp.Post(Work{Local: a, More: []Buffer{b, c}})
		qp.Expect(Send(0, append(append(a.Bytes(), b.Bytes()...), c.Bytes()...)))
		completes(qp, w, 2)
	},
}, {
	Name: "requester/send/inline",
	Rule: "Inline data is kept for a retry, with no region.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(40)
		w := qp.Post(Work{Inline: data})
		qp.Expect(Send(0, data))
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(Send(0, data))
		qp.Inject(Ack(0))
		w.Succeeds()
	},
}, {
	Name: "requester/send/path-mtu",
	Rule: "Messages are cut at the QP's path MTU, whatever the port's is.",
	Run: func(t *T) {
		t.Needs(protocol.CanSend)
		qp := t.RC(func(s *Setup) { s.MTU = 1024 })
		w, _ := sends(t, qp, 0, 1025)
		qp.Inject(Ack(1))
		w.Succeeds()
	},
}, {
	Name: "requester/send/asks",
	Rule: "A requester that has no more to send asks for an ACK, since a responder need give none otherwise.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(2*t.MTU())
		qp.Post(Work{Local: b})
		t.Require(qp.Expect(Send(0, b.Bytes())).AckReq, "expected the last packet to ask for an ACK, saw that it does not")
	},
}, {
	Name: "requester/send/long",
	Rule: "A long message gets through to a responder that acknowledges only when it is asked.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(160*t.MTU())
		w := qp.Post(Work{Local: b})
		for _, p := range qp.Cut(Send(0, b.Bytes())) {
			if seen := qp.Expect(p); seen.AckReq {
				qp.Inject(Ack(seen.Seq))
			}
		}
		w.Succeeds()
	},
}, {
	Name: "requester/write/only",
	Rule: "A WRITE names the address, the key and the length without the pad.",
	Run:  acked(0, 13, Work{Op: verbs.OpWrite, Remote: far}, plainWrite),
}, {
	Name: "requester/write/segments",
	Rule: "A long WRITE has one RETH, with the length of the whole message.",
	Run:  acked(2, 7, Work{Op: verbs.OpWrite, Remote: far}, plainWrite),
}, {
	Name: "requester/write/immediate",
	Rule: "A short WRITE with immediate data has both headers, even if that data is 0.",
	Run: func(t *T) {
		qp := oneWay(t.RC())
		for psn, imm := range []uint32{4, 0} {
			b := t.Buffer(8)
			w := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far, Imm: imm, HasImm: true})
			qp.Expect(Write(psn, far, b.Bytes()).Imm(imm))
			completes(qp, w, psn)
		}
	},
}, {
	Name: "requester/write/immediate-last",
	Rule: "A long WRITE has its immediate data, and the solicited bit, in its last packet.",
	Run: acked(1, 8, Work{Op: verbs.OpWrite, Remote: far, Imm: 4, Solicited: true}, func(data []byte) Packet {
		return Write(0, far, data).Imm(4).Solicited(true)
	}),
}, {
	Name:      "requester/write/not-solicited",
	Rule:      "A WRITE without immediate data completes nothing at the peer, so it never has the solicited bit.",
	Otherwise: "A device may copy the flag of the request, which has no meaning here, into the packet.",
	Run: func(t *T) {
		qp, b := oneWay(t.RC()), t.Buffer(8)
		w := qp.Post(Work{Op: verbs.OpWrite, Local: b, Remote: far, Solicited: true})
		seen := qp.Expect(Write(0, far, b.Bytes()))
		completes(qp, w, 0)
		t.Optional(func() { t.Require(!seen.Solicited, "the WRITE has the bit") })
	},
}}

// fetchCases are about the requests that wait for a response of their own.
var fetchCases = []Case{{
	Name: "requester/read/only",
	Rule: "A READ is one request, and its response's payload goes to the buffer without its pad.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(21)
		w := reads(t, qp, 0, len(data))
		qp.Inject(Response(0, data))
		c := w.Receives(data)
		t.Require(c.Len == len(data), "expected the READ to report %d bytes, saw %d", len(data), c.Len)
	},
}, {
	Name: "requester/read/empty",
	Rule: "A READ of no bytes takes one PSN, and completes at its empty response.",
	Run: func(t *T) {
		qp := t.RC()
		w := reads(t, qp, 0, 0)
		qp.Inject(Response(0, nil))
		w.Succeeds()
		sends(t, qp, 1, 8)
	},
}, {
	Name: "requester/read/scatter",
	Rule: "A long READ's responses fill its spans in turn, and it completes only at the last.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(2*t.MTU()+9)
		w := qp.Post(Work{Op: verbs.OpRead, Local: t.Buffer(9), More: []Buffer{t.Buffer(2 * t.MTU())}, Remote: far})
		qp.Expect(Read(0, far, len(data)))
		responses := qp.Cut(Response(0, data))
		qp.Inject(responses[:2]...)
		w.Pending()
		qp.Inject(responses[2])
		w.Receives(data)
	},
}, {
	Name: "requester/read/psns",
	Rule: "The request after a READ leaves a PSN free for each response.",
	Run: func(t *T) {
		qp := t.RC(depth(2))
		reads(t, qp, 0, 2*t.MTU()+1)
		reads(t, qp, 3, 2*t.MTU())
		sends(t, qp, 5, 8)
	},
}, {
	Name: "requester/atomic/fetch-add",
	Rule: "Fetch and add sends its operand, and stores what the response found.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpFetchAdd, Local: t.Buffer(8), Remote: far, Operand: 0x01020304_05060708})
		qp.Expect(FetchAdd(0, far, 0x01020304_05060708))
		qp.Inject(AtomicAck(0, 0x11121314_15161718))
		w.Receives(t.Word(0x11121314_15161718))
	},
}, {
	Name: "requester/atomic/compare-swap",
	Rule: "Compare and swap sends both values, and succeeds whether or not the peer swapped.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpCompareSwap, Local: t.Buffer(8), Remote: far, Compare: 1 << 40, Operand: 2})
		qp.Expect(CompareSwap(0, far, 1<<40, 2))
		qp.Inject(AtomicAck(0, 3))
		w.Receives(t.Word(3))
	},
}, {
	Name: "requester/atomic-write",
	Rule: "An ATOMIC WRITE has a RETH and 8 bytes, and completes at an empty READ response.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpAtomicWrite, Remote: far, Operand: 0x01020304_05060708})
		qp.Expect(Op(wire.RCAtomicWrite, 0).At(far, 8).Data(t.Word(0x01020304_05060708)))
		qp.Inject(Response(0, nil))
		w.Succeeds()
	},
}, {
	Name: "requester/flush",
	Rule: "A FLUSH names its range and takes one PSN, and completes at an empty READ response.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Op: verbs.OpFlush, Remote: far, Operand: uint64(4 * t.MTU()), Access: verbs.FlushGlobal})
		qp.Expect(flush(0, far, 4*t.MTU()))
		qp.Inject(Response(0, nil))
		w.Succeeds()
		sends(t, qp, 1, 8)
	},
}}

// orderCases are about what a request must wait for.
var orderCases = []Case{{
	Name: "requester/fence/read",
	Rule: "A fenced request waits for the last response to the READ before it.",
	Run: func(t *T) {
		qp, data := t.RC(), t.Data(2*t.MTU())
		read, responses := reads(t, qp, 0, len(data)), qp.Cut(Response(0, data))
		qp.Post(Work{Fenced: true})
		qp.Inject(responses[0])
		qp.ExpectNothing()
		qp.Inject(responses[1])
		qp.Expect(Send(2, nil))
		read.Receives(data)
	},
}, {
	Name: "requester/fence/atomic",
	Rule: "A fenced request waits for an atomic too, and then sends what that has fetched.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Buffer(8)
		add := qp.Post(Work{Op: verbs.OpFetchAdd, Local: b, Remote: far, Operand: 1})
		qp.Post(Work{Local: b, Fenced: true})
		qp.Expect(FetchAdd(0, far, 1))
		qp.Inject(AtomicAck(0, 99))
		qp.Expect(Send(1, t.Word(99)))
		add.Receives(t.Word(99))
	},
}, {
	Name: "requester/fence/holds-later",
	Rule: "Requests start in order, so those behind a fenced one wait with it.",
	Run: func(t *T) {
		qp := t.RC()
		read := reads(t, qp, 0, 0)
		qp.Post(Work{Fenced: true})
		qp.Post(Work{Imm: 2})
		qp.ExpectNothing()
		qp.Inject(Response(0, nil))
		qp.Expect(Send(1, nil), Send(2, nil).Imm(2))
		read.Succeeds()
	},
}, {
	Name: "requester/depth/reads",
	Rule: "No more READs are in progress than the QP's depth. The next goes when one has completed.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.ReadDepth = 2 })
		first := reads(t, qp, 0, 0)
		reads(t, qp, 1, 0)
		for range 2 {
			qp.Post(Work{Op: verbs.OpRead, Remote: far})
		}
		qp.ExpectNothing()
		qp.Inject(Response(0, nil))
		qp.Expect(Read(2, far, 0))
		qp.ExpectNothing()
		first.Succeeds()
	},
}, {
	Name: "requester/depth/shared",
	Rule: "READs and atomics count against one depth.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.ReadDepth = 1 })
		add := adds(t, qp, 0)
		qp.Post(Work{Op: verbs.OpRead, Remote: far})
		qp.ExpectNothing()
		qp.Inject(AtomicAck(0, 1))
		qp.Expect(Read(1, far, 0))
		add.Receives(t.Word(1))
	},
}, {
	Name: "requester/depth/after-retry",
	Rule: "A READ that is retried counts against the depth once.",
	Run: func(t *T) {
		qp := t.RC(func(s *Setup) { s.ReadDepth = 1 })
		first := reads(t, qp, 0, 0)
		qp.Inject(Nak(0, wire.NakSequence))
		qp.Expect(Read(0, far, 0))
		qp.Inject(Response(0, nil))
		first.Succeeds()
		reads(t, qp, 1, 0)
	},
}}

// unusable returns a case's body. Work on a bad buffer fails with a protection error, and breaks the QP.
func unusable(spoil func(*T) Buffer) func(*T) {
	return func(t *T) {
		qp := t.RC()
		qp.Post(Work{Local: spoil(t)}).Completes(verbs.LocalProtectionError)
		qp.ExpectState(verbs.StateError)
	}
}

func closedRegion(t *T) Buffer {
	b := t.Region(8, open)
	b.Deregister()
	return b
}

// localErrorCases are about requests that name memory which they may not use.
var localErrorCases = []Case{{
	Name: "requester/local/closed-region",
	Rule: "A SEND from a region that is closed fails with a local protection error.",
	Run:  unusable(closedRegion),
}, {
	Name: "requester/local/past-end",
	Rule: "A SEND that passes the end of its region fails with a local protection error.",
	Run: unusable(func(t *T) Buffer {
		return t.Region(8, open).Slice(0, 9)
	}),
}, {
	Name: "requester/local/other-pd",
	Rule: "A SEND from a region of another PD sends nothing, and fails.",
	Run: func(t *T) {
		qp := t.RC()
		w := qp.Post(Work{Local: t.Region(8, RegionConfig{OtherPD: true})})
		w.Fails()
		qp.ExpectState(verbs.StateError)
	},
}, {
	Name: "requester/local/read-only",
	Rule: "A READ into a region without local write access changes nothing, and fails with a local protection error.",
	Run: func(t *T) {
		qp, b := t.RC(), t.Region(8, RegionConfig{})
		w := qp.Post(Work{Op: verbs.OpRead, Local: b, Remote: far})
		qp.IgnoreRest() // the key may be checked before the request goes, or at its response
		t.Settle()
		qp.Inject(Response(0, t.Data(8)))
		qp.ExpectState(verbs.StateError)
		b.Expect(nil)
		w.Completes(verbs.LocalProtectionError)
	},
}}
