package roce

import "iter"

// A Counter names something that a device and its QPs count.
type Counter uint8

// Counters of traffic. Bytes are those of payloads.
const (
	PacketsSent Counter = iota + 1
	PacketsReceived
	BytesSent
	BytesReceived
	Retransmitted // request packets that were sent again
	Timeouts
	ImpliedNaks // retries because a later response showed that one was lost
	Duplicates  // requests that arrived again
	SequenceNaksSent
	SequenceNaksReceived
	RNRNaksSent
	RNRNaksReceived
	FatalNaksSent
	FatalNaksReceived
	MarkedPackets // arrived with a congestion mark
	CNPsSent
	CNPsReceived

	// The rest count dropped packets, by cause.

	DropMalformed
	DropBadICRC
	DropWrongAddress // not for this device, or not from the QP's peer
	DropNoQP
	DropWrongTransport
	DropWrongState
	DropBadPKey
	DropBadQKey
	DropOutOfSequence
	DropNoReceive
	DropInvalidRequest
	DropAccessDenied
	DropReceiveFailed // the receive was too short or its memory unusable
	DropStaleRequest  // a duplicate READ or atomic that is no longer remembered
	DropStaleResponse
	DropGhostResponse // for a PSN that was never sent
	DropBadResponse
	DropOversizeDatagram // posted, but longer than the MTU

	counterEnd
)

// accepted is the drop cause of a packet that was not dropped.
const accepted Counter = 0

var counterNames = []string{
	PacketsSent: "packets-sent", PacketsReceived: "packets-received",
	BytesSent: "bytes-sent", BytesReceived: "bytes-received",
	Retransmitted: "retransmitted", Timeouts: "timeouts", ImpliedNaks: "implied-naks", Duplicates: "duplicates",
	SequenceNaksSent: "sequence-naks-sent", SequenceNaksReceived: "sequence-naks-received",
	RNRNaksSent: "rnr-naks-sent", RNRNaksReceived: "rnr-naks-received",
	FatalNaksSent: "fatal-naks-sent", FatalNaksReceived: "fatal-naks-received",
	MarkedPackets: "marked-packets", CNPsSent: "cnps-sent", CNPsReceived: "cnps-received",

	DropMalformed: "malformed", DropBadICRC: "bad-icrc", DropWrongAddress: "wrong-address", DropNoQP: "no-qp",
	DropWrongTransport: "wrong-transport", DropWrongState: "wrong-state", DropBadPKey: "bad-pkey",
	DropBadQKey: "bad-qkey", DropOutOfSequence: "out-of-sequence", DropNoReceive: "no-receive",
	DropInvalidRequest: "invalid-request", DropAccessDenied: "access-denied", DropReceiveFailed: "receive-failed",
	DropStaleRequest: "stale-request", DropStaleResponse: "stale-response", DropGhostResponse: "ghost-response",
	DropBadResponse: "bad-response", DropOversizeDatagram: "oversize-datagram",
}

// String gives a name such as "bad-icrc".
func (c Counter) String() string { return nameOf(counterNames, "counter", c) }

// IsDrop reports whether the counter is a cause for dropping packets.
func (c Counter) IsDrop() bool { return c >= DropMalformed && c < counterEnd }

// Counters holds a value for each [Counter].
type Counters struct{ values [counterEnd]uint64 }

// Get returns one value.
func (c *Counters) Get(counter Counter) uint64 {
	if counter >= counterEnd {
		return 0
	}
	return c.values[counter]
}

// All yields every counter with its value.
func (c *Counters) All() iter.Seq2[Counter, uint64] {
	return func(yield func(Counter, uint64) bool) {
		for counter := PacketsSent; counter < counterEnd && yield(counter, c.values[counter]); {
			counter++
		}
	}
}

// count adds to a counter of the QP and of its device.
func (qp *QP) count(c Counter, n int) {
	qp.counters.values[c] += uint64(n)
	qp.device.counters.values[c] += uint64(n)
}
