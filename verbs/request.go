package verbs

import "github.com/softrdma/softrdma/roce"

// A SendRequest is work for a send queue. Make one with [Send], [Write], [Read]
// or another constructor, and adjust it with its methods, which return a copy.
// It makes a completion unless it is [SendRequest.Unsignaled].
type SendRequest struct {
	id      uint64
	op      roce.RequestOp
	flags   roce.SendFlags // with Signaled inverted
	misuse  misuse
	imm     uint32 // or the key to invalidate, or a flush's type
	span    Span
	more    []Span
	remote  Remote // for a datagram, its QP number and Q_Key
	operand uint64
	compare uint64
	ah      *AH
	window  *MW
}

// A misuse is a method that did not suit its request, to be reported when that is posted.
type misuse uint8

const (
	misusedImm misuse = iota + 1
	misusedInvalidate
	misusedTo
)

var misuses = [...]string{
	misusedImm:        "only a plain SEND or WRITE can carry immediate data",
	misusedInvalidate: "only a plain SEND can invalidate a key",
	misusedTo:         "only a SEND can be a datagram",
}

// Send returns a request that delivers a span into the peer's next receive.
func Send(s Span) SendRequest { return SendRequest{op: roce.RequestSend, span: s} }

// Write returns a request that copies a span into the peer's memory. RC and UC have it.
func Write(from Span, to Remote) SendRequest {
	return SendRequest{op: roce.RequestWrite, span: from, remote: to}
}

// Read returns a request that fills a span from the peer's memory. Like the atomics, only RC has it.
func Read(to Span, from Remote) SendRequest {
	return SendRequest{op: roce.RequestRead, span: to, remote: from}
}

// CompareSwap returns a request that sets an aligned 64-bit word at the peer to swap if
// it equals compare. The 8 bytes of old get the word's earlier value, in the host's byte order.
func CompareSwap(old Span, word Remote, compare, swap uint64) SendRequest {
	return SendRequest{op: roce.RequestCompareSwap, span: old, remote: word, compare: compare, operand: swap}
}

// FetchAdd returns a request that adds to a word at the peer. Otherwise it is like [CompareSwap].
func FetchAdd(old Span, word Remote, add uint64) SendRequest {
	return SendRequest{op: roce.RequestFetchAdd, span: old, remote: word, operand: add}
}

// AtomicWrite returns a request that stores a value, in this host's byte order, in
// an aligned word at the peer, so that nobody sees half of it. It needs [RemoteWrite].
func AtomicWrite(value uint64, word Remote) SendRequest {
	return SendRequest{op: roce.RequestAtomicWrite, remote: word, operand: value}
}

// Flush returns a request that completes once earlier writes to length bytes at
// the peer are visible or durable: how is [FlushGlobal], [FlushPersistent] or both.
func Flush(at Remote, length uint32, how Access) SendRequest {
	return SendRequest{op: roce.RequestFlush, remote: at, operand: uint64(length), imm: uint32(how)}
}

// FlushRegion is [Flush] for the whole region that holds at.
func FlushRegion(at Remote, how Access) SendRequest {
	return SendRequest{op: roce.RequestFlush, remote: at, compare: 1, imm: uint32(how)}
}

// Invalidate returns a request that unbinds the local window of type 2 with that key.
func Invalidate(key uint32) SendRequest { return SendRequest{op: roce.RequestInvalidate, imm: key} }

// WithID sets the number that comes back in [Completion.ID].
func (r SendRequest) WithID(id uint64) SendRequest { r.id = id; return r }

// WithSpans sets the spans that follow the first, to gather from or scatter to.
// The slice is read when the request is posted.
func (r SendRequest) WithSpans(more ...Span) SendRequest { r.more = more; return r }

// WithImm has a SEND or WRITE carry a number to the peer's [Completion.Imm]. The WRITE then uses up a receive.
func (r SendRequest) WithImm(imm uint32) SendRequest {
	switch r.imm = imm; r.op {
	case roce.RequestSend, roce.RequestSendImm:
		r.op = roce.RequestSendImm
	case roce.RequestWrite, roce.RequestWriteImm:
		r.op = roce.RequestWriteImm
	default:
		r.misuse = misusedImm
	}
	return r
}

// WithInvalidate has a SEND on RC unbind the peer's window of type 2 with that key.
func (r SendRequest) WithInvalidate(key uint32) SendRequest {
	if r.op != roce.RequestSend && r.op != roce.RequestSendInvalidate {
		r.misuse = misusedInvalidate
		return r
	}
	r.op, r.imm = roce.RequestSendInvalidate, key
	return r
}

// To addresses a SEND on UD. The QP number of a multicast group is [MulticastQPN].
func (r SendRequest) To(ah *AH, qpn, qkey uint32) SendRequest {
	if r.op != roce.RequestSend && r.op != roce.RequestSendImm {
		r.misuse = misusedTo
		return r
	}
	r.ah, r.remote = ah, Remote{Addr: uint64(qpn), Key: qkey}
	return r
}

// Fenced has the request wait until the READs and atomics before it have completed.
func (r SendRequest) Fenced() SendRequest { r.flags |= roce.Fence; return r }

// Solicited has the message wake a CQ that is armed for solicited completions only.
func (r SendRequest) Solicited() SendRequest { r.flags |= roce.Solicited; return r }

// Unsignaled has the request make a completion only if it fails. Its place in
// the send queue is free once a later request's completion has been polled.
func (r SendRequest) Unsignaled() SendRequest { r.flags |= roce.Signaled; return r }

// Signaled undoes Unsignaled.
func (r SendRequest) Signaled() SendRequest { r.flags &^= roce.Signaled; return r }

// A RecvRequest is a buffer for one incoming message. The zero value has no
// room, which is enough for a WRITE with immediate.
type RecvRequest struct {
	id   uint64
	span Span
	more []Span
}

// Recv returns a request to receive into a span, whose region needs [LocalWrite].
func Recv(s Span) RecvRequest { return RecvRequest{span: s} }

// WithID sets the number that comes back in [Completion.ID].
func (r RecvRequest) WithID(id uint64) RecvRequest { r.id = id; return r }

// WithSpans sets the spans that are filled after the first. The slice is read when the request is posted.
func (r RecvRequest) WithSpans(more ...Span) RecvRequest { r.more = more; return r }
