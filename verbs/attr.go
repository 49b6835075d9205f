package verbs

import (
	"github.com/softrdma/softrdma/roce"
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
	StateError       // every request is flushed
)

// String gives the specification's abbreviation.
func (s State) String() string { return roce.State(s).String() }

// QPAttr holds the attributes of a QP, for [QP.Modify] and [QP.Query]. A zero
// here is no default, and timers are the specification's codes.
type QPAttr struct {
	State         State
	CurrentState  State // what the caller of Modify takes the state to be
	NotifyDrained bool  // ask for EventSQDrained
	Draining      bool  // in SQD, with requests still in progress; only queried

	Access  Access // what the peer may do
	QKey    uint32
	Path    Path
	MTU     int // in bytes: 256, 512, 1024, 2048 or 4096
	DestQPN uint32
	SendPSN wire.PSN
	RecvPSN wire.PSN

	Timeout       uint8 // see [wire.AckTimeout]; 0 waits for ever
	RetryCount    uint8 // 0 to 7
	RNRRetry      uint8 // 0 to 6, or 7 to retry for ever
	MinRNRTimer   uint8 // see [wire.RNRDelay]
	ReadDepth     uint8 // READs and atomics that this QP may have in progress
	PeerReadDepth uint8 // those that it takes from its peer
}

// An AttrMask selects fields of a [QPAttr]. Its values are those of libibverbs.
type AttrMask uint32

// The attributes, with the names that libibverbs and error messages give them.
// A device has one port and one partition, so those need no field and no bit.
const (
	AttrState         AttrMask = 1 << 0  // STATE
	AttrCurrentState  AttrMask = 1 << 1  // CUR_STATE
	AttrNotifyDrained AttrMask = 1 << 2  // EN_SQD_ASYNC_NOTIFY
	AttrAccess        AttrMask = 1 << 3  // ACCESS_FLAGS
	AttrQKey          AttrMask = 1 << 6  // QKEY
	AttrPath          AttrMask = 1 << 7  // AV
	AttrMTU           AttrMask = 1 << 8  // PATH_MTU
	AttrTimeout       AttrMask = 1 << 9  // TIMEOUT
	AttrRetryCount    AttrMask = 1 << 10 // RETRY_CNT
	AttrRNRRetry      AttrMask = 1 << 11 // RNR_RETRY
	AttrRecvPSN       AttrMask = 1 << 12 // RQ_PSN
	AttrReadDepth     AttrMask = 1 << 13 // MAX_QP_RD_ATOMIC
	AttrMinRNRTimer   AttrMask = 1 << 15 // MIN_RNR_TIMER
	AttrSendPSN       AttrMask = 1 << 16 // SQ_PSN
	AttrPeerReadDepth AttrMask = 1 << 17 // MAX_DEST_RD_ATOMIC
	AttrDestQPN       AttrMask = 1 << 20 // DEST_QPN
)

// Modify makes one transition and sets the attributes in the mask: all of them,
// or none if it fails. Each transition needs certain attributes, beside AttrState:
//
//	to INIT  RC, UC: Access                UD: QKey
//	to RTR   UC: Path MTU DestQPN RecvPSN  RC: those, and PeerReadDepth MinRNRTimer
//	to RTS   UC, UD: SendPSN               RC: that, and Timeout RetryCount RNRRetry ReadDepth
func (qp *QP) Modify(a QPAttr, mask AttrMask) error {
	m := roce.AttrMask(mask)
	if mask&AttrState != 0 && a.State == StateInit {
		m |= roce.AttrPKeyIndex | roce.AttrPort
	}
	err := qp.backend.Modify(a.engine(), m)
	if err == nil && mask&AttrState != 0 && a.State == StateReset {
		qp.drawPSN()
	}
	return err
}

func (a *QPAttr) engine() roce.QPAttr {
	return roce.QPAttr{
		State: roce.State(a.State), CurrentState: roce.State(a.CurrentState), NotifyDrained: a.NotifyDrained,
		Access: roce.Access(a.Access), Port: 1, QKey: a.QKey, Path: roce.Path(a.Path), MTU: a.MTU, DestQPN: a.DestQPN,
		SendPSN: a.SendPSN, RecvPSN: a.RecvPSN, Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry,
		MinRNRTimer: a.MinRNRTimer, ReadDepth: a.ReadDepth, PeerReadDepth: a.PeerReadDepth,
	}
}

// SetState makes a transition that needs no attributes: to RESET, ERR or SQD, or back to RTS.
func (qp *QP) SetState(s State) error { return qp.Modify(QPAttr{State: s}, AttrState) }

// Query returns the QP's attributes, with the PSNs that come next.
func (qp *QP) Query() (QPAttr, error) {
	a, err := qp.backend.Query()
	return QPAttr{
		State: State(a.State), CurrentState: State(a.State), NotifyDrained: a.NotifyDrained, Draining: a.Draining,
		Access: Access(a.Access), QKey: a.QKey, Path: Path(a.Path), MTU: a.MTU, DestQPN: a.DestQPN,
		SendPSN: a.SendPSN, RecvPSN: a.RecvPSN, Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry,
		MinRNRTimer: a.MinRNRTimer, ReadDepth: a.ReadDepth, PeerReadDepth: a.PeerReadDepth,
	}, err
}
