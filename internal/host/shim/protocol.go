package shim

// This file and page.go mirror src/shim.h.

// An Op is what a [Request] asks for.
type Op uint32

// The three that open something store the new descriptor at the request's address.
const (
	OpenVerbs Op = iota
	OpenCM
	OpenPage
	Write
	Ioctl
	Refresh // bring the counters and the state in sysfs up to date
	Notify  // the address holds a [Note] for a verbs context
	Exec    // the address holds a [Launch]
	Inspect // under --check, the address holds a [Note] that is for no one context
	Lose    // under --check, the address holds a [Loss]
)

// A Request is the first message of a connection.
type Request struct {
	Op              Op
	Page            uint32 // the ID of the caller's page, or 0
	Guard           uint64 // an address that is mapped in the caller and in no other process image
	Address, Length uint64
	Device          uint32 // the number of the verbs device, if the call concerns one
	Site            uint32 // under --check, the number of the call stack
}

// An OrderKind says what an [Order] tells the shim to do.
type OrderKind uint32

// The kinds of order.
const (
	Return  OrderKind = iota // end the call with the errno in Value
	Install                  // keep the attached descriptor, and store its number at Address
	Lend                     // send the descriptor whose number is Value
	Watch                    // hook the calls on the ibv_cq at Address
)

// An Order is a message from the supervisor.
type Order struct {
	Kind    OrderKind
	Value   int32
	Address uint64
}

// A NoteKind says what a [Note] tells of.
type NoteKind uint32

// The kinds of note.
const (
	SendRefused  NoteKind = iota // by the provider, with the errno in Value; the request is at Address
	BatchRefused                 // the same for ibv_wr_complete
	RecvRefused
	SRQRefused
	Timestamps // a CQ wants them; the answer in Value locates its ring
	Reclaim    // a QP's completions may have been polled, which frees its send slots
	FindRing   // fill in a QP's entry of [Checks.SendRings]

	Stack // Handle return addresses lie at Address; the answer in Value is their site
	Exiting
)

// A Note tells of something that has happened inside the program.
type Note struct {
	Kind           NoteKind
	Handle         uint32
	Address, Value uint64
}

// A Launch tells of a program that is about to start. Each field is the address of a string, or 0.
type Launch struct {
	Name    uint64
	Search  uint64 // the value of PATH, if it counts
	Preload uint64 // LD_PRELOAD's entry in the new environment
}

// Permission bits by which the shim knows the two device files and their descriptors.
const (
	ModeVerbs = 0o1601
	ModeCM    = 0o1602
)

// The device numbers that the shim reports for them. It adds a verbs device's number to VerbsMinor,
// and takes that number from the size of the file or the descriptor, modulo [Devices].
const (
	VerbsMajor = 231
	VerbsMinor = 192
	CMMajor    = 10
	CMMinor    = 58
)

// SocketName is the socket in the run's folder that takes requests.
const SocketName = "shim"

// NetlinkSocket is the socket in the host's folder that stands in for RDMA netlink. See src/netlink.c.
const NetlinkSocket = "nl"
