package wire

import "fmt"

// A RejectReason says why a REJ was sent.
type RejectReason uint16

// The reasons that arise in RoCE. String knows the others too.
const (
	RejectNoResources    RejectReason = 3
	RejectTimeout        RejectReason = 4
	RejectUnsupported    RejectReason = 5
	RejectInvalidCommID  RejectReason = 6
	RejectInvalidService RejectReason = 8
	RejectTransport      RejectReason = 9
	RejectStale          RejectReason = 10
	RejectInvalidGID     RejectReason = 12
	RejectInvalidMTU     RejectReason = 26
	RejectConsumer       RejectReason = 28
	RejectClassVersion   RejectReason = 31
	RejectVendorOption   RejectReason = 35
)

var rejectReasons = [...]string{
	1:                    "no QP is available",
	2:                    "no end-to-end context is available",
	RejectNoResources:    "the peer is out of resources",
	RejectTimeout:        "the peer gave up waiting",
	RejectUnsupported:    "the request is not supported",
	RejectInvalidCommID:  "the peer knows no such connection",
	7:                    "the connection's IDs and QP numbers do not belong together",
	RejectInvalidService: "nothing listens on that port",
	RejectTransport:      "the listener takes another type of QP",
	RejectStale:          "the peer still has an older connection with this QP",
	11:                   "the reliable datagram channel does not exist",
	RejectInvalidGID:     "the path's address (GID) is not the peer's",
	13:                   "the path's LID is refused",
	14:                   "the path's service level is refused",
	15:                   "the path's traffic class is refused",
	16:                   "the path's hop limit is refused",
	17:                   "the path's packet rate is refused",
	18:                   "the alternate path's address (GID) is refused",
	19:                   "the alternate path's LID is refused",
	20:                   "the alternate path's service level is refused",
	21:                   "the alternate path's traffic class is refused",
	22:                   "the alternate path's hop limit is refused",
	23:                   "the alternate path's packet rate is refused",
	24:                   "the service is on another port, under another connection manager",
	25:                   "the service is on another port",
	RejectInvalidMTU:     "the path MTU is more than the peer's link carries",
	27:                   "the peer serves too few READs and atomics at once",
	RejectConsumer:       "the application refused",
	29:                   "the RNR retry count is refused",
	30:                   "the connection's ID is already in use",
	RejectClassVersion:   "the version of the CM protocol is not supported",
	32:                   "the path's flow label is refused",
	33:                   "the alternate path's flow label is refused",
	RejectVendorOption:   "a vendor's option is not supported",
}

// String gives the reason in words, and its number.
func (r RejectReason) String() string {
	if int(r) < len(rejectReasons) && rejectReasons[r] != "" {
		return fmt.Sprintf("%s (reason %d)", rejectReasons[r], uint16(r))
	}
	return fmt.Sprintf("unknown reason %d", uint16(r))
}

// A SIDRStatus is the outcome of a SIDR_REQ.
type SIDRStatus uint8

// The outcomes.
const (
	SIDRSuccess     SIDRStatus = 0
	SIDRUnsupported SIDRStatus = 1
	SIDRRejected    SIDRStatus = 2
	SIDRNoQP        SIDRStatus = 3
	SIDRRedirect    SIDRStatus = 4
	SIDRBadVersion  SIDRStatus = 5
)

// String gives the outcome in words.
func (s SIDRStatus) String() string {
	words := [...]string{
		SIDRSuccess:     "found",
		SIDRUnsupported: rejectReasons[RejectInvalidService],
		SIDRRejected:    rejectReasons[RejectConsumer],
		SIDRNoQP:        "no QP is available",
		SIDRRedirect:    "the service is elsewhere",
		SIDRBadVersion:  rejectReasons[RejectClassVersion],
	}
	if int(s) < len(words) {
		return words[s]
	}
	return fmt.Sprintf("unknown status %d", uint8(s))
}
