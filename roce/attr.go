package roce

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/wire"
)

// A State is one of the seven states of a QP.
type State uint8

// The states.
const (
	StateReset State = iota
	StateInit        // receives may be posted
	StateRTR         // ready to receive
	StateRTS         // ready to send
	StateSQD         // the send queue finishes what it has begun and starts no more
	StateSQE         // a send failed on UC or UD; receiving goes on
	StateError
)

var stateNames = []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}

// String gives the specification's abbreviation.
func (s State) String() string { return nameOf(stateNames, "state", s) }

// QPAttr holds the attributes of a QP. Timers are the specification's codes.
type QPAttr struct {
	State         State
	CurrentState  State // what the caller of Modify takes the state to be
	NotifyDrained bool  // ask for EventSQDrained
	Draining      bool  // in SQD, with requests still in progress; only queried

	Access    Access // what the peer may do
	PKeyIndex uint16 // always 0
	Port      uint8  // always 1
	QKey      uint32
	Path      Path
	MTU       int // in bytes
	DestQPN   uint32
	SendPSN   wire.PSN // a query gives the next new one
	RecvPSN   wire.PSN // a query gives the one expected next

	Timeout       uint8 // see [wire.AckTimeout]; 0 waits for ever
	RetryCount    uint8
	RNRRetry      uint8 // 7 retries for ever
	MinRNRTimer   uint8 // see [wire.RNRDelay]
	ReadDepth     uint8 // READs and atomics that this QP may have in progress
	PeerReadDepth uint8 // those that it takes from its peer
}

// An AttrMask selects attributes.
type AttrMask uint32

// The attributes.
const (
	AttrState AttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrPath
	AttrMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRecvPSN
	AttrReadDepth
	attrAltPath
	AttrMinRNRTimer
	AttrSendPSN
	AttrPeerReadDepth
	attrMigration
	_
	AttrDestQPN
)

var maskNames = []string{
	"STATE", "CUR_STATE", "EN_SQD_ASYNC_NOTIFY", "ACCESS_FLAGS", "PKEY_INDEX", "PORT", "QKEY", "AV", "PATH_MTU",
	"TIMEOUT", "RETRY_CNT", "RNR_RETRY", "RQ_PSN", "MAX_QP_RD_ATOMIC", "ALT_PATH", "MIN_RNR_TIMER", "SQ_PSN",
	"MAX_DEST_RD_ATOMIC", "PATH_MIG_STATE", "CAP", "DEST_QPN",
}

// String lists the attributes by their names in libibverbs.
func (m AttrMask) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		if bit := bits.TrailingZeros32(uint32(m)); bit < len(maskNames) {
			names = append(names, maskNames[bit])
		} else {
			names = append(names, "bit "+strconv.Itoa(bit))
		}
	}
	return strings.Join(names, ", ")
}

// attrsOf returns the attributes that mean something to a transport.
func attrsOf(t wire.Transport) AttrMask {
	const (
		common    = AttrState | AttrCurrentState | AttrNotifyDrained | AttrPKeyIndex | AttrPort | AttrSendPSN
		connected = AttrAccess | AttrPath | AttrMTU | AttrRecvPSN | AttrDestQPN | attrAltPath | attrMigration
		reliable  = AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrMinRNRTimer | AttrReadDepth | AttrPeerReadDepth
	)
	switch t {
	case wire.RC:
		return common | connected | reliable
	case wire.UC:
		return common | connected
	}
	return common | AttrQKey
}

// transition returns the attributes that a change of state needs and those that it may have.
func transition(t wire.Transport, from, to State) (required, optional AttrMask, ok bool) {
	const (
		initial = AttrPKeyIndex | AttrPort | AttrAccess | AttrQKey
		running = AttrCurrentState | AttrAccess | AttrQKey | AttrMinRNRTimer | attrAltPath | attrMigration
		retries = AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrReadDepth
	)
	switch edge := [2]State{from, to}; {
	case to == StateReset, to == StateError && from != StateReset:
	case edge == [2]State{StateReset, StateInit}:
		required = initial
	case edge == [2]State{StateInit, StateInit}:
		optional = initial
	case edge == [2]State{StateInit, StateRTR}:
		required = AttrPath | AttrMTU | AttrDestQPN | AttrRecvPSN | AttrPeerReadDepth | AttrMinRNRTimer
		optional = initial&^AttrPort | attrAltPath
	case edge == [2]State{StateRTR, StateRTS}:
		required, optional = AttrSendPSN|retries, running
	case edge == [2]State{StateRTS, StateRTS}, edge == [2]State{StateSQD, StateRTS}:
		optional = running
	case edge == [2]State{StateRTS, StateSQD}:
		optional = AttrNotifyDrained
	case edge == [2]State{StateSQD, StateSQD}:
		optional = running&^AttrCurrentState | retries | AttrPKeyIndex | AttrPath | AttrPeerReadDepth
		if t == wire.RC {
			optional |= AttrPort
		}
	case edge == [2]State{StateSQE, StateRTS}:
		optional = AttrCurrentState | AttrAccess | AttrQKey
	default:
		return 0, 0, false
	}
	return required & attrsOf(t), (optional | AttrState) & attrsOf(t), true
}
