package model

// handshakeAttempts is how often a connection manager sends a message before it gives up.
const handshakeAttempts = 16

// A connection is what an end's application knows from its connection manager.
type connection struct {
	asked, established, over bool
	left                     bool // the application has hung up
	harmsAtLeaving           int
}

// Asked reports a request to connect. There may be another only after the first has come to nothing.
func (e *End) Asked() (first bool) {
	c := &e.connection
	if c.asked && !c.over && !c.left {
		e.failf("one dial made two requests")
	}
	first, c.asked = !c.asked, true
	return first
}

// Established reports that the end may send.
func (e *End) Established() {
	if c := &e.connection; c.established || c.over {
		e.failf("the connection was established twice, or after its end")
	}
	e.connection.established = true
}

// Leave says that the application has hung up, with its QP in the error state or gone.
func (e *End) Leave() {
	if c := &e.connection; !c.left {
		c.left, c.harmsAtLeaving, e.down = true, e.model.harms, true
	}
}

// Ended reports a disconnection, a rejection or, with timedOut, a peer that did not answer.
func (e *End) Ended(how string, timedOut bool) {
	m, c, peer := e.model, &e.connection, &e.peer.connection
	if c.over || c.left {
		e.failf("the connection ended twice, or was heard of after the application had left")
	}
	e.claim("the connection's end: "+how, true, func() bool {
		c.over = peer.left || peer.over || timedOut && (m.harms >= handshakeAttempts || m.allows(ForcedFailure))
		return c.over
	})
}

// checkTold demands that an end knows that its peer has left, unless a fault may have
// hidden that. A peer that timed out had said its last word before it left.
func (e *End) checkTold() {
	c, peer := &e.connection, &e.peer.connection
	if peer.left && !peer.over && peer.harmsAtLeaving == e.model.harms && !e.model.allows(ForcedFailure) && c.established && !c.over && !c.left {
		e.failf("its peer has left, and nothing says so")
	}
}
