package wire

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// Connection management messages are management datagrams (MADs): each is the
// payload of one UD SEND from QP 1 to QP 1.
const (
	// MADLen is the length of every management datagram.
	MADLen = 256
	// ManagementQKey is the Q_Key of QP 1.
	ManagementQKey = 0x80010000

	madHeaderLen = 24
	classCM      = 7
)

// ErrNotCM reports a datagram that is too short or of another management class.
var ErrNotCM = errors.New("not a whole connection management datagram")

// A CMKind is the attribute ID of a MAD, which says what message it holds.
type CMKind uint16

// The kinds of message.
const (
	CMReq     CMKind = 0x10 // asks for a connection
	CMMRA     CMKind = 0x11 // "received: the answer will take longer"
	CMRej     CMKind = 0x12 // refuses or abandons a connection
	CMRep     CMKind = 0x13 // accepts a connection
	CMRTU     CMKind = 0x14 // "ready to use": acknowledges the REP
	CMDReq    CMKind = 0x15 // asks to disconnect
	CMDRep    CMKind = 0x16 // acknowledges the DREQ
	CMSIDRReq CMKind = 0x17 // asks which UD QP offers a service
	CMSIDRRep CMKind = 0x18 // answers that
)

var cmKinds = [...]struct {
	name       string
	privateLen int
}{
	{"REQ", 92}, {"MRA", 222}, {"REJ", 148}, {"REP", 196}, {"RTU", 224},
	{"DREQ", 220}, {"DREP", 224}, {"SIDR_REQ", 216}, {"SIDR_REP", 136},
}

// Known reports whether the kind is one of those that this package names.
func (k CMKind) Known() bool { return k >= CMReq && k <= CMSIDRRep }

// PrivateLen returns the length of the private data, which ends the message.
// All of an unknown kind's body counts as private.
func (k CMKind) PrivateLen() int {
	if !k.Known() {
		return MADLen - madHeaderLen
	}
	return cmKinds[k-CMReq].privateLen
}

// String gives the specification's abbreviation.
func (k CMKind) String() string {
	if !k.Known() {
		return fmt.Sprintf("CM attribute %#x", uint16(k))
	}
	return cmKinds[k-CMReq].name
}

// MAD is the header of a management datagram.
type MAD struct {
	BaseVersion  uint8
	Class        uint8
	ClassVersion uint8
	Method       uint8
	Status       uint16
	TID          uint64 // the transaction, which an answer repeats
	Kind         CMKind
	Modifier     uint32 // a vendor's options (ECE) in a REQ or REP; 0 declines them
}

// CMHeader returns the header that every valid message of a kind has.
func CMHeader(kind CMKind, tid uint64) MAD {
	return MAD{BaseVersion: 1, Class: classCM, ClassVersion: 2, Method: 3, TID: tid, Kind: kind}
}

// A CMSubject says which message an MRA or a REJ answers.
type CMSubject uint8

// The subjects.
const (
	AboutReq   CMSubject = 0
	AboutRep   CMSubject = 1
	AboutOther CMSubject = 2
)

// A CMPath is a route as the sender of a REQ sees it. An IPv4 address is not
// in its mapped form, and a GID of all zeros is the zero address.
type CMPath struct {
	LocalLID, RemoteLID uint16 // meaningless in RoCE
	Local, Remote       netip.Addr
	FlowLabel           uint32
	Rate                uint8
	TrafficClass        uint8
	HopLimit            uint8
	SL                  uint8
	SubnetLocal         bool
	AckTimeout          uint8 // for the passive side's QP; see [AckTimeout]
}

// A CMMessage is any connection management message. Only the fields that its
// kind has mean anything. "Local" is the sender's side, and every timeout is a
// code for [AckTimeout]. Reserved fields, and those of the reliable datagram
// service, are ignored and sent as zero.
type CMMessage struct {
	MAD
	LocalID  uint32 // all kinds; in SIDR, the ID of the request
	RemoteID uint32 // all but REQ and SIDR

	Service ServiceID // REQ and SIDR
	PKey    uint16    // REQ and SIDR_REQ
	QPN     uint32    // REQ, REP, SIDR_REP: the sender's. DREQ: the receiver's
	QKey    uint32    // REQ, REP and SIDR_REP

	// In both REQ and REP.
	GUID               uint64
	StartPSN           PSN   // the first PSN that the sender of this message will receive
	ResponderResources uint8 // how many READs and atomics the sender serves at once
	InitiatorDepth     uint8 // how many it issues at once
	RNRRetry           uint8 // for the QP of the receiver of this message
	FlowControl        bool
	SRQ                bool

	// In a REQ.
	Transport         Transport
	ExtendedTransport uint8 // 1, with a Transport of 3, is XRC
	MTU               uint8 // 1 for 256 bytes up to 5 for 4096
	Retry             uint8 // for both QPs
	RemoteTimeout     uint8 // how long the receiver may take to answer
	LocalTimeout      uint8 // how long the sender may
	MaxRetries        uint8 // how often either side repeats a message
	Path, AltPath     CMPath

	// In a REP.
	AckDelay uint8 // how long the sender's adapter may take to acknowledge
	Failover uint8 // 0 accepts the alternate path, 1 supports none, 2 refuses it

	About          CMSubject    // MRA and REJ
	ServiceTimeout uint8        // MRA: how much longer to wait
	Reason         RejectReason // REJ
	Result         SIDRStatus   // SIDR_REP
	Info           []byte       // REJ and SIDR_REP: up to 72 bytes that add to the reason

	// Private is the applications' data. Its length is not sent, so it arrives
	// padded with zeros to [CMKind.PrivateLen].
	Private []byte
}

// Decode reads the payload of a packet for QP 1. Info and Private then point
// into b. The versions and the method are the caller's to judge.
func (m *CMMessage) Decode(b []byte) error {
	*m = CMMessage{}
	if len(b) < MADLen || b[1] != classCM {
		return ErrNotCM
	}
	m.layout(&bitCursor{b: b[:MADLen]})
	m.Private = b[MADLen-m.Kind.PrivateLen() : MADLen]
	return nil
}

// Append appends the [MADLen] bytes of the message. What does not fit a field is cut off.
func (m *CMMessage) Append(b []byte) []byte {
	start := len(b)
	b = slices.Grow(b, MADLen)[:start+MADLen]
	clear(b[start:])
	m.layout(&bitCursor{b: b[start:], writing: true})
	copy(b[len(b)-m.Kind.PrivateLen():], m.Private)
	return b
}

// String describes the message in one line, without its private data.
func (m *CMMessage) String() string {
	ids := fmt.Sprintf("%v id=%#x peer=%#x", m.Kind, m.LocalID, m.RemoteID)
	switch m.Kind {
	case CMReq:
		return fmt.Sprintf("REQ id=%#x %v %v qp=%#06x psn=%v", m.LocalID, m.Service, m.Transport, m.QPN, m.StartPSN)
	case CMRep:
		return fmt.Sprintf("%s qp=%#06x psn=%v", ids, m.QPN, m.StartPSN)
	case CMRej:
		return fmt.Sprintf("%s: %v", ids, m.Reason)
	case CMMRA:
		return fmt.Sprintf("%s wait=%v", ids, AckTimeout(m.ServiceTimeout))
	case CMSIDRReq:
		return fmt.Sprintf("SIDR_REQ id=%#x %v", m.LocalID, m.Service)
	case CMSIDRRep:
		return fmt.Sprintf("SIDR_REP id=%#x qp=%#06x qkey=%#x: %v", m.LocalID, m.QPN, m.QKey, m.Result)
	}
	return ids
}
