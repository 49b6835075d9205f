// Package cm is the connection manager: the state machines that talk on QP 1,
// under an interface at the level of Linux's rdma_cm.
//
// It does no I/O, takes no lock and reads no clock. A driver hands packets to
// [Manager.Receive], takes them from [Manager.Next] after every call into the
// package, and comes back at [Manager.Deadline]. It knows QPs by number only:
// their owner moves them, with the attributes that an [ID] gives.
//
//	active side                         passive side
//	                                    Bind, Listen
//	ResolveAddr  → AddrResolved
//	ResolveRoute → RouteResolved
//	Connect              ── REQ ─▶      ConnectRequest, with a new ID
//	                                    move the QP to RTS
//	ConnectResponse      ◀─ REP ──      Accept
//	move the QP to RTS
//	Establish            ── RTU ─▶      Established
//
//	Disconnect           ── DREQ ─▶     Disconnected
//	Disconnected         ◀─ DREP ──     Disconnect or Close
//	TimewaitExit                        TimewaitExit
//
// For a UD service, Connect and Accept exchange a SIDR_REQ and a SIDR_REP, and
// the active side's Established event names the QP to send to.
//
// A [Host] owns the ports, and a [Manager] serves one of its devices.
//
// An ID is what the application holds, and an exchange is what the peer talks
// to. The exchange outlives a closed ID for as long as it has a DREQ to repeat
// or a duplicate to answer.
package cm
