package uverbs

// The structures of ib_user_verbs.h and rdma_user_rxe.h. Where a command starts with the address
// of its response, the transport has read that already and the field is blank.

type none struct{}

// handleOnly is a command or response that is one handle.
type handleOnly struct{ Handle uint32 }

// handleQuery is a command that names one object and has a response.
type handleQuery struct {
	_             uint64
	Handle, Value uint32
}

type getContextResponse struct{ AsyncFD, CompVectors uint32 }

type deviceAttr struct {
	Firmware                                 uint64
	NodeGUID, SystemGUID                     [8]byte
	MaxMRSize, PageSizes                     uint64
	Vendor, Part, Hardware                   uint32
	MaxQP, MaxQPWR, Flags                    uint32
	MaxSGE, MaxSGERead                       uint32
	MaxCQ, MaxCQE, MaxMR, MaxPD              uint32
	MaxQPReads, _, MaxReads, MaxQPInitReads  uint32
	_, AtomicCap, _, _, MaxMW, _, _          uint32
	MaxGroups, MaxGroupQPs, MaxTotalGroupQPs uint32
	MaxAH, _, _                              uint32
	MaxSRQ, MaxSRQWR, MaxSRQSGE              uint32
	MaxPKeys                                 uint16
	AckDelay, Ports                          uint8
	_                                        [4]byte
}

type deviceAttrEx struct {
	Base                           deviceAttr
	_, Length                      uint32
	ODP                            uint64
	ODPRC, ODPUC, ODPUD, _         uint32
	TimestampMask, ClockKHz, Flags uint64
	_                              [72]byte
}

type queryPort struct {
	_    uint64
	Port uint8
	_    [7]byte
}

type portAttr struct {
	Flags, MaxMessage, BadPKeys, BadQKeys, GIDs uint32
	PKeys, _, _                                 uint16
	State, MaxMTU, MTU, _, VLs, _, _, _         uint8
	Width, Speed, PhysicalState, LinkLayer      uint8
	MoreFlags, _                                uint8
}

type gidEntry struct {
	GID                        [16]byte
	Index, Port, Type, IfIndex uint32
}

type regMR struct {
	_                  uint64
	Addr, Length, IOVA uint64
	PD, Access         uint32
}

type regMRResponse struct{ Handle, LKey, RKey uint32 }

type reregMR struct {
	_                  uint64
	Handle, Changes    uint32
	Addr, Length, IOVA uint64
	PD, Access         uint32
}

type reregMRResponse struct{ LKey, RKey uint32 }

type allocMW struct {
	_    uint64
	PD   uint32
	Type uint8
	_    [3]byte
}

type allocMWResponse struct{ Handle, RKey uint32 }

type cqAttr struct {
	User         uint64
	Size, Vector uint32
	Channel      int32
}

type createCQ struct {
	_    uint64
	Attr cqAttr
	_    uint32
}

type createCQEx struct {
	Attr           cqAttr
	Mask, Flags, _ uint32
}

type createCQResponse struct{ Handle, Size uint32 }

// extended wraps a response for the extended form of its command.
type extended[T any] struct {
	Base      T
	_, Length uint32
}

type resizeCQResponse struct{ Size, _ uint32 }

type notifyCQ struct{ Handle, SolicitedOnly uint32 }

type destroyCQResponse struct{ CompEvents, AsyncEvents uint32 }

// eventCount answers the destruction of a QP or an SRQ.
type eventCount struct{ Events uint32 }

type qpCaps struct{ SendWR, RecvWR, SendSGE, RecvSGE, Inline uint32 }

type qpInitAttr struct {
	User                    uint64
	PD, SendCQ, RecvCQ, SRQ uint32
	Caps                    qpCaps
	SignalAll               bool
	Type                    uint8
	HasSRQ                  bool
	_                       uint8
}

type createQP struct {
	_    uint64
	Attr qpInitAttr
}

type createQPEx struct {
	Attr              qpInitAttr
	Mask, Flags, _, _ uint32
}

type createQPResponse struct {
	Handle, QPN uint32
	Caps        qpCaps
	_           uint32
}

type qpPath struct {
	DGID                             [16]byte
	FlowLabel                        uint32
	_                                [4]byte
	GIDIndex, HopLimit, TrafficClass uint8
	SL, _, Rate                      uint8
	Global                           bool
	Port                             uint8
}

// qpAttr is the part that modify_qp and query_qp_resp share.
type qpAttr struct {
	QKey, RecvPSN, SendPSN, DestQPN, Access uint32
	PKeyIndex, _                            uint16
	State, CurrentState, MTU, Migration     uint8
	Draining                                bool // in a command, "tell me when it has drained"
	InitiatorDepth, ResponderResources      uint8
	MinRNRTimer, Port                       uint8
	AckTimeout, Retry, RNRRetry, _, _       uint8
}

type modifyQP struct {
	Path, _      qpPath
	Handle, Mask uint32
	Attr         qpAttr
	_            [2]byte
}

type queryQPResponse struct {
	Path, _   qpPath
	Caps      qpCaps
	Attr      qpAttr
	SignalAll bool
	_         [5]byte
}

type postSend struct {
	_                      uint64
	Handle, Requests, _, _ uint32
}

type createAH struct {
	_, _                                uint64
	PD, _                               uint32
	DGID                                [16]byte
	FlowLabel                           uint32
	GIDIndex, HopLimit, TrafficClass, _ uint8
	_                                   uint16
	SL, _, Rate                         uint8
	Global                              bool
	Port, _                             uint8
}

type multicast struct {
	GID       [16]byte
	Handle, _ uint32
}

type srqAttr struct{ Size, SGE, Limit uint32 }

type createSRQ struct {
	_, User uint64
	PD      uint32
	Attr    srqAttr
}

type createSRQEx struct {
	_, User  uint64
	Type, PD uint32
	Attr     srqAttr
	_        [12]byte
}

type createSRQResponse struct{ Handle, Size, SGE, _ uint32 }

type modifySRQ struct{ Handle, Mask, Size, Limit uint32 }

type querySRQResponse struct {
	Attr srqAttr
	_    uint32
}

// A place tells the provider where in the device file to map a ring.
type place struct {
	Offset  uint64
	Size, _ uint32
}

type asyncEvent struct {
	Element uint64
	Kind, _ uint32
}
