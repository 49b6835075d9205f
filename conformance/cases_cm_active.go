package conformance

import (
	"bytes"

	"github.com/softrdma/softrdma/wire"
)

// activeCases are about a device that dials.
var activeCases = []Case{{
	Name: "cm/active/request",
	Rule: "A REQ names the port, the transport and both addresses, in its path and in its addressing header.",
	Run: func(t *T) {
		data := t.Data(56)
		app, x := t.Dial(AppConfig{Private: data})
		req, path := x.Expect(wire.CMReq), app.Path()
		var header wire.CMAddressing
		rest, err := header.Decode(req.Private)
		t.Require(err == nil && header.Src.Addr() == path.Src && header.Dst == path.Dst, "expected the addressing header for %v, saw %v (%v)", path, header, err)
		t.Require(req.Path.Local == path.Src && req.Path.Remote == path.Dst, "expected the path %v, saw %v", path, req.Path)
		t.Require(req.Transport == wire.RC && req.PKey == wire.DefaultPKey, "expected RC and the default P_Key, saw %v and %#x", req.Transport, req.PKey)
		hasPrivate(t, rest, data)
	},
}, {
	Name: "cm/active/handshake",
	Rule: "A REP gets an RTU with the REQ's transaction, and its private data reaches the application.",
	Run: func(t *T) {
		app, x := t.Dial(AppConfig{})
		data := t.Data(196)
		x.Expect(wire.CMReq)
		x.Inject(wire.CMRep, private(data))
		x.Expect(wire.CMRTU)
		app.ExpectConnected(data)
	},
}, {
	Name: "cm/active/psns",
	Rule: "The active side receives from the PSN in its own REQ, and sends from the one in the REP.",
	Run: func(t *T) {
		app, x := dialled(t)
		carries(t, app, x)
	},
}, {
	Name: "cm/active/rtu-lost",
	Rule: "A REP that comes again shows that the RTU was lost, and gets another.",
	Run: func(t *T) {
		app, x := dialled(t)
		x.Inject(wire.CMRep)
		x.Expect(wire.CMRTU)
		app.ExpectNothing()
	},
}, {
	Name: "cm/active/req-repeated",
	Rule: "A REQ with no answer is repeated unchanged, no sooner than the time that it gives its receiver.",
	Run: func(t *T) {
		start := t.Now()
		app, x := t.Dial(AppConfig{})
		first := x.Expect(wire.CMReq)
		timeout := wire.AckTimeout(first.RemoteTimeout)
		t.Allow(cmPatience + min(timeout, cmPatience))
		again := x.Expect(wire.CMReq)
		t.Took(again.Time-start, timeout, timeout+cmPatience)
		t.Require(bytes.Equal(first.Append(nil), again.Append(nil)), "expected the same REQ again, saw another")
		x.Inject(wire.CMRep)
		x.Expect(wire.CMRTU)
		app.ExpectConnected(nil)
	},
}, {
	Name: "cm/active/rejected",
	Rule: "A REJ ends the dial, and its reason and private data reach the application.",
	Run: func(t *T) {
		app, x := t.Dial(AppConfig{})
		data := t.Data(148)
		x.Expect(wire.CMReq)
		x.Inject(wire.CMRej, private(data))
		reason := app.ExpectRejected(data)
		t.Require(reason == wire.RejectConsumer, "expected the consumer's reason, saw: %v", reason)
	},
}, {
	Name: "cm/active/abandoned",
	Rule: "An application that gives up before the REP has its device send a REJ.",
	Run: func(t *T) {
		app, x := t.Dial(AppConfig{})
		x.Expect(wire.CMReq)
		app.Close()
		x.Expect(wire.CMRej)
	},
}}
