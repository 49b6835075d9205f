// Package protocol is the agent protocol of the conformance suite: the calls by
// which a case drives the application's side of a device under test.
//
// An [Agent] in this process goes to conformance.New, and one on another machine
// to conformance.ServeAgent. An agent in another language exchanges the same
// messages as lines of JSON, which docs/reference/agent-protocol.md specifies. The types of
// this package marshal to exactly those lines.
//
// An agent declares what its device can do in an [Info]. The suite skips every case
// that needs more, and never makes a call that needs an [Ability] which is missing.
package protocol

import "context"

// Version is the version of the protocol. Calls, fields and abilities may be added without a new one.
const Version = 2

// An Agent carries out calls on a device, one at a time.
type Agent interface {
	// Info describes the device. The answer never changes.
	Info() Info
	// Call carries out one call. What the device refuses is in [Reply.Error].
	// An error means that the agent is lost for good, and ends the run.
	// A call that blocks must return when the context ends.
	Call(context.Context, *Call) (*Reply, error)
	// Close releases the objects that the calls have made.
	Close() error
}
