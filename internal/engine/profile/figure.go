package profile

import (
	"math"
	"sync"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A Figure is one number that describes an adapter. A feature or a habit is 1 or 0.
type Figure uint8

// The figures.
const (
	Vendor Figure = iota
	Part
	Hardware
	Width // in the codes of ibv_port_attr
	Speed
	PortMTU
	GIDSlots
	LinkLocalGID
	RoCEv1GIDs
	IPv4GID

	QPs
	QueueDepth
	Spans
	ReadSpans
	Inline
	DatagramInline
	CQs
	CQSize
	Regions
	RegionSize
	Windows
	PDs
	AHs
	PeerReadDepth
	ReadDepth
	SRQs
	SRQDepth
	SRQSpans
	Groups
	GroupQPs
	MessageSize

	UC
	SQD
	Atomics
	Flush
	AtomicWrite
	OnDemand
	SRQResize
	Reregistration
	Timestamps

	Memlock
	PrivilegedQKeys
	SlotsWaitForPoll
	DestroyPurges
	ResetPurges
	JunkInFailures
	LongDatagramFails
	ShortReceiveFails
	RoundsReadDepth
	NoDepthDeniesAccess
	NarrowRetryCounts
	RefusesPKeyIndex
	RefusesMTU0
	RefusesLargeMTU
	AckInterval
	AcksOnlyWhenAsked
	CoalescesAcks

	figureCount
)

// A kind says how a figure is written, and which of two values is less forgiving.
type kind uint8

const (
	identity kind = iota // neither
	layout               // yes or no, and neither
	limit                // the smaller
	feature              // no
	habit                // yes
	interval             // the larger
)

func (k kind) isYesOrNo() bool { return k == layout || k == feature || k == habit }

const maxObjects = 1 << 20

// definitions gives each figure its key, which is that of ibv_devinfo where that prints one.
var definitions = [figureCount]struct {
	key      string
	kind     kind
	usual    uint64 // without a profile
	low, top uint64 // what softrdma can do; a top of 0 is the usual value
	hex      bool
}{
	Vendor:       {key: "vendor_id", usual: 0xffffff, hex: true}, // as rxe's: nobody's
	Part:         {key: "vendor_part_id", top: math.MaxUint32},
	Hardware:     {key: "hw_ver", top: math.MaxUint32, hex: true},
	Width:        {key: "active_width", usual: 2, low: 1, top: 16}, // four lanes of 2.5 Gbit/s, about what the engine achieves
	Speed:        {key: "active_speed", usual: 1, low: 1, top: 128},
	PortMTU:      {key: "active_mtu", usual: wire.MaxMTU, low: wire.MinMTU},
	GIDSlots:     {key: "gid_tbl_len", usual: 8, low: 1, top: 1024},
	LinkLocalGID: {key: "link_local_gid", kind: layout},
	RoCEv1GIDs:   {key: "roce_v1_gids", kind: layout},
	IPv4GID:      {key: "ipv4_gid_index", usual: 1, top: 200},

	QPs:            {key: "max_qp", kind: limit, usual: roce.MaxQPs, low: 1},
	QueueDepth:     {key: "max_qp_wr", kind: limit, usual: roce.MaxQueueDepth, low: 1, top: 1 << 20},
	Spans:          {key: "max_sge", kind: limit, usual: roce.MaxSpans, low: 1},
	ReadSpans:      {key: "max_sge_rd", kind: limit, usual: roce.MaxSpans},
	Inline:         {key: "max_inline_data", kind: limit, usual: roce.MaxInline},
	DatagramInline: {key: "max_inline_data_ud", kind: limit, usual: roce.MaxInline},
	CQs:            {key: "max_cq", kind: limit, usual: maxObjects, low: 1},
	CQSize:         {key: "max_cqe", kind: limit, usual: 1 << 22, low: 1},
	Regions:        {key: "max_mr", kind: limit, usual: roce.MaxKeys, low: 1},
	RegionSize:     {key: "max_mr_size", kind: limit, usual: math.MaxUint64, low: 1, hex: true},
	Windows:        {key: "max_mw", kind: limit, usual: roce.MaxKeys},
	PDs:            {key: "max_pd", kind: limit, usual: maxObjects, low: 1},
	AHs:            {key: "max_ah", kind: limit, usual: maxObjects},
	PeerReadDepth:  {key: "max_qp_rd_atom", kind: limit, usual: roce.MaxReadDepth},
	ReadDepth:      {key: "max_qp_init_rd_atom", kind: limit, usual: roce.MaxReadDepth},
	SRQs:           {key: "max_srq", kind: limit, usual: maxObjects},
	SRQDepth:       {key: "max_srq_wr", kind: limit, usual: roce.MaxQueueDepth, top: 1 << 20},
	SRQSpans:       {key: "max_srq_sge", kind: limit, usual: roce.MaxSpans},
	Groups:         {key: "max_mcast_grp", kind: limit, usual: roce.MaxGroups},
	GroupQPs:       {key: "max_mcast_qp_attach", kind: limit, usual: roce.MaxGroupQPs},
	MessageSize:    {key: "max_msg_sz", kind: limit, usual: roce.MaxMessage, low: 1, hex: true},

	UC:             {key: "uc", kind: feature, usual: yes},
	SQD:            {key: "sqd", kind: feature, usual: yes},
	Atomics:        {key: "atomics", kind: feature, usual: yes},
	Flush:          {key: "flush", kind: feature, usual: yes},
	AtomicWrite:    {key: "atomic_write", kind: feature, usual: yes},
	OnDemand:       {key: "odp", kind: feature, usual: yes},
	SRQResize:      {key: "srq_resize", kind: feature, usual: yes},
	Reregistration: {key: "rereg_mr", kind: feature, usual: yes},
	Timestamps:     {key: "timestamps", kind: feature, usual: yes},

	Memlock:             {key: "memlock", kind: habit},
	PrivilegedQKeys:     {key: "privileged_qkeys", kind: habit},
	SlotsWaitForPoll:    {key: "slots_wait_for_poll", kind: habit},
	DestroyPurges:       {key: "destroy_purges", kind: habit},
	ResetPurges:         {key: "reset_purges", kind: habit},
	JunkInFailures:      {key: "junk_in_failures", kind: habit},
	LongDatagramFails:   {key: "long_datagram_fails", kind: habit},
	ShortReceiveFails:   {key: "short_receive_fails", kind: habit},
	RoundsReadDepth:     {key: "rounds_read_depth", kind: habit},
	NoDepthDeniesAccess: {key: "no_depth_denies_access", kind: habit},
	NarrowRetryCounts:   {key: "narrow_retry_counts", kind: habit},
	RefusesPKeyIndex:    {key: "refuses_pkey_index", kind: habit},
	RefusesMTU0:         {key: "refuses_mtu_0", kind: habit},
	RefusesLargeMTU:     {key: "refuses_large_mtu", kind: habit},
	AckInterval:         {key: "ack_interval", kind: interval, usual: 16, low: 1, top: 1 << 15},
	AcksOnlyWhenAsked:   {key: "acks_only_when_asked", kind: habit},
	CoalescesAcks:       {key: "coalesces_acks", kind: habit, usual: yes},
}

const no, yes = 0, 1

// String gives the figure's key, such as "max_qp_wr".
func (f Figure) String() string { return definitions[f].key }

// unprintedKeys returns the keys that ibv_devinfo never prints, so that only a user writes them.
var unprintedKeys = sync.OnceValue(func() (keys []string) {
	for f := range figureCount {
		if definitions[f].kind.isYesOrNo() || f == IPv4GID || f == Inline || f == DatagramInline || f == AckInterval {
			keys = append(keys, f.String())
		}
	}
	return keys
})

// top returns the largest value that softrdma can honour.
func (f Figure) top() uint64 {
	d := &definitions[f]
	if d.kind.isYesOrNo() {
		return yes
	}
	return max(d.top, d.usual)
}
