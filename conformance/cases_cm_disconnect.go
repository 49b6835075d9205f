package conformance

import "github.com/softrdma/softrdma/wire"

// disconnectCases are about the end of a connection.
var disconnectCases = []Case{{
	Name: "cm/disconnect/by-peer",
	Rule: "A DREQ is reported to the application, and gets a DREP with its transaction by the time that has closed.",
	Run: func(t *T) {
		app, x := accepted(t)
		x.Inject(wire.CMDReq)
		app.ExpectDisconnected()
		app.Close()
		x.Expect(wire.CMDRep)
	},
}, {
	Name: "cm/disconnect/by-device",
	Rule: "An application that closes has its device send a DREQ, which names the receiver's QP.",
	Run: func(t *T) {
		app, x := dialled(t)
		app.Close()
		qpn := x.Expect(wire.CMDReq).QPN
		t.Require(qpn == x.QP().Setup().DestQPN, "expected the DREQ to name the peer's QP, saw another")
		x.Inject(wire.CMDRep)
	},
}, {
	Name: "cm/disconnect/drep-lost",
	Rule: "A DREQ that comes again after the connection has gone gets another DREP.",
	Run: func(t *T) {
		app, x := accepted(t)
		x.Inject(wire.CMDReq)
		app.ExpectDisconnected()
		app.Close()
		x.Expect(wire.CMDRep)
		x.Inject(wire.CMDReq)
		x.Expect(wire.CMDRep)
	},
}, {
	Name: "cm/disconnect/crossed",
	Rule: "When two DREQs cross, the peer's still gets its DREP.",
	Run: func(t *T) {
		app, x := accepted(t)
		app.Close()
		x.Expect(wire.CMDReq)
		x.Inject(wire.CMDReq)
		x.Expect(wire.CMDRep)
	},
}, {
	Name: "cm/disconnect/wrong-qp",
	Rule: "A DREQ with the right IDs that names another QP does not end the connection.",
	Run: func(t *T) {
		app, x := accepted(t)
		x.Inject(wire.CMDReq, func(m *wire.CMMessage) { m.QPN ^= 1 })
		app.ExpectNothing()
		x.Count(wire.CMDRep) // it may be answered as one for a connection that is gone
		carries(t, app, x)
	},
}}
