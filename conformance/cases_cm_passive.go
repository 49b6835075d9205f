package conformance

import (
	"bytes"

	"github.com/softrdma/softrdma/wire"
)

func private(data []byte) func(*wire.CMMessage) { return func(m *wire.CMMessage) { m.Private = data } }

func hasPrivate(t *T, seen, data []byte) {
	t.Require(bytes.HasPrefix(seen, data), "expected the application's private data, saw other bytes")
}

func rejects(t *T, x *Exchange, reason wire.RejectReason) CMArrival {
	rej := x.Expect(wire.CMRej)
	t.Require(rej.Reason == reason && rej.About == wire.AboutReq, "expected a REJ of the REQ because %v, saw %v", reason, &rej.CMMessage)
	return rej
}

// accepted connects to a listener of the device.
func accepted(t *T, changes ...func(*wire.CMMessage)) (*App, *Exchange) {
	app := t.Listen(AppConfig{})
	x := app.Exchange()
	x.Inject(wire.CMReq, changes...)
	x.Expect(wire.CMRep)
	x.Inject(wire.CMRTU)
	app.ExpectConnected(nil)
	return app, x
}

// dialled has the device connect to the peer.
func dialled(t *T) (*App, *Exchange) {
	app, x := t.Dial(AppConfig{})
	x.Expect(wire.CMReq)
	x.Inject(wire.CMRep)
	x.Expect(wire.CMRTU)
	app.ExpectConnected(nil)
	return app, x
}

// carries proves that a connection takes a message each way.
func carries(t *T, app *App, x *Exchange) {
	qp, in, out := x.QP(), t.Data(8), t.Data(600)
	qp.Inject(Send(0, in))
	qp.Expect(Ack(0))
	app.ExpectMessage(in)
	app.Send(out)
	qp.Inject(Ack(qp.Expect(Send(0, out)).Seq))
	qp.IgnoreRest() // the application's QP has an ACK timer
}

// The timeout code of a REQ whose REP is to be repeated: 268 ms.
const repeatCode = 16

func answersWithin(code, retries uint8) func(*wire.CMMessage) {
	return func(m *wire.CMMessage) { m.LocalTimeout, m.MaxRetries = code, retries }
}

// passiveCases are about a device that listens.
var passiveCases = []Case{{
	Name: "cm/passive/handshake",
	Rule: "A REQ gets a REP with its transaction and its ID, and the application is connected only at the RTU.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{})
		x := app.Exchange()
		x.Inject(wire.CMReq)
		x.Expect(wire.CMRep)
		app.ExpectNothing()
		x.Inject(wire.CMRTU)
		app.ExpectConnected(nil)
	},
}, {
	Name: "cm/passive/psns",
	Rule: "The PSN in a REQ is the first that the passive side sends, and the one in its REP the first that it receives.",
	Run: func(t *T) {
		app, x := accepted(t)
		carries(t, app, x)
	},
}, {
	Name: "cm/passive/private-data",
	Rule: "A REQ carries 56 bytes of private data after its addressing header, and a REP 196.",
	Run: func(t *T) {
		in, out := t.Data(56), t.Data(196)
		app := t.Listen(AppConfig{Private: out})
		x := app.Exchange()
		x.Inject(wire.CMReq, private(in))
		hasPrivate(t, x.Expect(wire.CMRep).Private, out)
		x.Inject(wire.CMRTU)
		app.ExpectConnected(in)
	},
}, {
	Name: "cm/passive/mtu",
	Rule: "The passive side's QP takes its path MTU from the REQ.",
	Run: func(t *T) {
		app, x := accepted(t, func(m *wire.CMMessage) { m.MTU = 2 })
		carries(t, app, x)
	},
}, {
	Name: "cm/passive/depths",
	Rule: "A REP does not offer to issue more READs than the REQ offers to serve.",
	Run: func(t *T) {
		x := t.Listen(AppConfig{}).Exchange()
		x.Inject(wire.CMReq, func(m *wire.CMMessage) { m.ResponderResources, m.InitiatorDepth = 1, 3 })
		rep := x.Expect(wire.CMRep)
		t.Require(rep.InitiatorDepth <= 1, "expected an initiator depth of at most 1, saw %d", rep.InitiatorDepth)
	},
}, {
	Name: "cm/passive/rnr-count",
	Rule: "The RNR retry count in a REQ limits the sends of the passive side.",
	Run: func(t *T) {
		app, x := accepted(t, func(m *wire.CMMessage) { m.RNRRetry = 1 })
		qp, data := x.QP(), t.Data(8)
		app.Send(data)
		qp.Expect(Send(0, data))
		turnedAway(qp, 0, Send(0, data), 1)
		qp.Inject(Nak(0, wire.RNRNak(rnrShort)))
		qp.ExpectNothing()
		x.Count(wire.CMDReq) // a device may disconnect a QP that has failed
	},
}, {
	Name: "cm/passive/ipv6",
	Rule: "A connection can be made over IPv6, whose addresses fill the GIDs and the addressing header.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{IPv6: true})
		x := app.Exchange()
		x.Inject(wire.CMReq)
		x.Expect(wire.CMRep)
		x.Inject(wire.CMRTU)
		app.ExpectConnected(nil)
		carries(t, app, x)
	},
}, {
	Name: "cm/passive/vendor-options",
	Rule: "A REQ that offers a vendor's options (ECE) is accepted by a device that knows none of them.",
	Run: func(t *T) {
		accepted(t, func(m *wire.CMMessage) { m.Modifier = 0x30000002 })
	},
}, {
	Name: "cm/passive/data-before-rtu",
	Rule: "Data that overtakes the RTU is acknowledged and delivered, and the late RTU does no harm.",
	Run: func(t *T) {
		app, data := t.Listen(AppConfig{}), t.Data(8)
		x := app.Exchange()
		x.Inject(wire.CMReq)
		x.Expect(wire.CMRep)
		qp := x.QP()
		qp.Inject(Send(0, data))
		qp.Expect(Ack(0))
		x.Inject(wire.CMRTU)
		app.ExpectConnected(nil)
		app.ExpectMessage(data)
	},
}, {
	Name: "cm/passive/no-listener",
	Rule: "A REQ for a port where nothing listens is rejected for its service ID.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{})
		app.Close()
		x := app.Exchange()
		x.Inject(wire.CMReq)
		rejects(t, x, wire.RejectInvalidService)
	},
}, {
	Name: "cm/passive/refused",
	Rule: "An application's refusal is a REJ with the consumer's reason and up to 148 bytes of private data.",
	Run: func(t *T) {
		app, data := t.Listen(AppConfig{Hold: true}), t.Data(148)
		x := app.Exchange()
		x.Inject(wire.CMReq)
		app.ExpectRequest(nil)
		app.Reject(data)
		hasPrivate(t, rejects(t, x, wire.RejectConsumer).Private, data)
	},
}, {
	Name: "cm/passive/wrong-qkey",
	Rule: "QP 1 drops a datagram that lacks its well-known Q_Key.",
	Run: func(t *T) {
		app, data := t.Listen(AppConfig{Hold: true}), t.Data(8)
		app.Exchange().InjectWith(wire.CMReq, func(p *wire.Packet) { p.DETH.QKey++ })
		app.Exchange().Inject(wire.CMReq, private(data))
		app.ExpectRequest(data)
		app.ExpectNothing()
	},
}, {
	Name: "cm/passive/duplicate-held",
	Rule: "A REQ that comes again while the application holds it is not a second request.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{Hold: true})
		x := app.Exchange()
		x.Inject(wire.CMReq)
		app.ExpectRequest(nil)
		x.Inject(wire.CMReq)
		app.ExpectNothing()
	},
}, {
	Name: "cm/passive/duplicate-late",
	Rule: "A REQ that comes again after the RTU neither makes a new connection nor harms the old.",
	Run: func(t *T) {
		app, x := accepted(t)
		x.Inject(wire.CMReq)
		app.ExpectNothing()
		carries(t, app, x)
	},
}, {
	Name: "cm/passive/stale",
	Rule: "A new REQ from a QP that is still connected is rejected as a stale connection.",
	Run: func(t *T) {
		var qpn uint32
		app, old := accepted(t, func(m *wire.CMMessage) { qpn = m.QPN })
		x := app.Exchange()
		x.Inject(wire.CMReq, func(m *wire.CMMessage) { m.QPN = qpn })
		rejects(t, x, wire.RejectStale)
		old.Expect(wire.CMDReq)
	},
}, {
	Name: "cm/passive/rep-repeated",
	Rule: "A REP with no RTU is repeated after the REQ's timeout, and no more often than the REQ allows.",
	Run: func(t *T) {
		app, timeout := t.Listen(AppConfig{}), wire.AckTimeout(repeatCode)
		x, start := app.Exchange(), t.Now()
		x.Inject(wire.CMReq, answersWithin(repeatCode, 1))
		x.Expect(wire.CMRep)
		t.Took(x.Expect(wire.CMRep).Time-start, timeout, cmPatience)
		t.Sleep(4 * timeout)
		t.Require(x.Count(wire.CMRep) == 0, "expected two REPs, saw more")
		app.ExpectNothing()
	},
}, {
	Name: "cm/passive/mra",
	Rule: "An MRA for the REP stops its repeats for the time that the MRA asks for.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{})
		x := app.Exchange()
		x.Inject(wire.CMReq, answersWithin(repeatCode, 15))
		x.Expect(wire.CMRep)
		x.Inject(wire.CMMRA)
		x.Count(wire.CMRep) // a slow peer has had repeats by now
		t.Sleep(4 * wire.AckTimeout(repeatCode))
		t.Require(x.Count(wire.CMRep) == 0, "expected no REP after the MRA, saw one")
		x.Inject(wire.CMRTU)
		app.ExpectConnected(nil)
	},
}, {
	Name: "cm/passive/rep-rejected",
	Rule: "A REJ for the REP ends the attempt, so a later RTU connects nothing.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{})
		x := app.Exchange()
		x.Inject(wire.CMReq)
		x.Expect(wire.CMRep)
		x.Inject(wire.CMRej)
		app.ExpectNothing()
		x.Inject(wire.CMRTU)
		app.ExpectNothing()
	},
}}
