package conformance

import "github.com/softrdma/softrdma/wire"

// lookupCases are about finding the QP of a datagram service.
var lookupCases = []Case{{
	Name: "cm/lookup/found",
	Rule: "A SIDR_REQ gets the number and the Q_Key of a QP that takes datagrams, with private data each way.",
	Run: func(t *T) {
		in, out, data := t.Data(180), t.Data(136), t.Data(8)
		app := t.Listen(AppConfig{Datagram: true, Private: out})
		x := app.Exchange()
		x.Inject(wire.CMSIDRReq, private(in))
		rep := x.Expect(wire.CMSIDRRep)
		t.Require(rep.Result == wire.SIDRSuccess, "expected the service to be found, saw: %v", rep.Result)
		hasPrivate(t, rep.Private, out)
		app.ExpectConnected(in)
		x.QP().Inject(Send(0, data))
		app.ExpectMessage(data)
	},
}, {
	Name: "cm/lookup/no-listener",
	Rule: "A SIDR_REQ for a port where nothing listens is told that the service is not supported.",
	Run: func(t *T) {
		app := t.Listen(AppConfig{Datagram: true})
		app.Close()
		x := app.Exchange()
		x.Inject(wire.CMSIDRReq)
		result := x.Expect(wire.CMSIDRRep).Result
		t.Require(result == wire.SIDRUnsupported, "expected the status 1, saw: %v", result)
	},
}, {
	Name: "cm/lookup/active",
	Rule: "After its own lookup, the device sends to the QP and with the Q_Key that the SIDR_REP gave.",
	Run: func(t *T) {
		app, x := t.Dial(AppConfig{Datagram: true})
		var qkey uint32
		x.Expect(wire.CMSIDRReq)
		x.Inject(wire.CMSIDRRep, func(m *wire.CMMessage) { qkey = m.QKey })
		app.ExpectConnected(nil)
		qp := x.QP()
		app.Send(t.Data(8))
		seen := qp.Next()
		t.Require(seen.Opcode == wire.UDSendOnly && seen.DETH.QKey == qkey, "expected a datagram with the Q_Key %#x, saw %v", qkey, seen)
	},
}}
