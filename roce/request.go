package roce

// A RequestOp is the operation of a send request.
type RequestOp uint8

// The operations.
const (
	RequestWrite          RequestOp = 0
	RequestWriteImm       RequestOp = 1
	RequestSend           RequestOp = 2
	RequestSendImm        RequestOp = 3
	RequestRead           RequestOp = 4
	RequestCompareSwap    RequestOp = 5
	RequestFetchAdd       RequestOp = 6
	RequestInvalidate     RequestOp = 7
	RequestBind           RequestOp = 8
	RequestSendInvalidate RequestOp = 9
	RequestFlush          RequestOp = 14
	RequestAtomicWrite    RequestOp = 15
)

// SendFlags change how a send request is carried out.
type SendFlags uint8

// The flags of a send request.
const (
	Fence     SendFlags = 1 << iota // wait for earlier READs and atomics
	Signaled                        // make a completion on success too
	Solicited                       // wake a receiver that waits for solicited completions
	Inline                          // the data is in the request and not in spans
)

// A Span is a range of a region, in the region's own addresses.
type Span struct {
	Addr   uint64
	Length uint32
	Key    uint32
}

// A SendRequest is work for a send queue. An operation ignores the fields that it does not need.
type SendRequest struct {
	ID    uint64
	Op    RequestOp
	Flags SendFlags
	Spans []Span
	Data  []byte // with the Inline flag, and always for ATOMIC WRITE

	Imm        uint32 // immediate data, as a big-endian number
	Invalidate uint32 // the key to invalidate, here or at the peer

	RemoteAddr uint64
	RemoteKey  uint32
	Compare    uint64
	SwapAdd    uint64

	FlushLength      uint32
	FlushPlacement   uint8 // as in [wire.FETH]
	FlushSelectivity uint8

	AH      *AH // a datagram's destination
	DestQPN uint32
	QKey    uint32 // with its top bit set, it stands for the QP's own

	Bind Bind
}

// A Bind gives a window a new key and a range of a region.
type Bind struct {
	Window uint32 // any key that the window has had
	Tag    uint8  // the low byte of its new key
	Region uint32 // the region's key
	Addr   uint64
	Length uint64 // 0 unbinds a window of type 1
	Access Access
}

// A RecvRequest is a buffer for one incoming message.
type RecvRequest struct {
	ID    uint64
	Spans []Span
	// Broken, if not empty, says why the request could not be read. It then completes in error.
	Broken string
}

// A RecvSource holds the receives that an application has posted. The device
// takes each when it needs it, so posting one needs no call.
type RecvSource interface {
	// Len returns how many receives wait.
	Len() int
	// Take moves the oldest into r, and reports whether there was one. It sets
	// every field and reuses the memory of r.Spans.
	Take(r *RecvRequest) bool
}

func totalLength(spans []Span) (total uint64) {
	for i := range spans {
		total += uint64(spans[i].Length)
	}
	return total
}
