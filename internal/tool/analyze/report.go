package analyze

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// FormatVersion is the version of a [Report] in JSON. Adding a field or a kind does not change it.
const FormatVersion = 1

// Seconds is a duration that JSON gives in seconds.
type Seconds time.Duration

// MarshalJSON writes a number.
func (s Seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(s)/float64(time.Second), 'f', -1, 64), nil
}

func (s Seconds) String() string { return Duration(time.Duration(s)) }

// A Report is all that a capture shows. Its times count from the first frame.
type Report struct {
	Format      int          `json:"format"`
	Capture     Capture      `json:"capture"`
	Packets     Packets      `json:"packets"`
	ICRC        ICRC         `json:"icrc"`
	Connections []Connection `json:"connections"`
	Findings    []Finding    `json:"findings"`         // the most serious first
	Pauses      []Pause      `json:"pauses,omitempty"` // the longest first
	Hops        []Hop        `json:"hops,omitempty"`
	Differences []Difference `json:"differences,omitzero"`
	Rules       []string     `json:"fault_rules,omitzero"`
	Traces      []*Trace     `json:"-"`

	profile  profile
	payloads map[string]payloads // by side
	remarks  []remark
}

// Capture describes the file, or the files as a whole.
type Capture struct {
	Format         string  `json:"format"`
	Start          string  `json:"start,omitempty"` // RFC 3339
	Duration       Seconds `json:"duration"`
	SnifferDropped uint64  `json:"sniffer_dropped,omitempty"`
	Interrupted    bool    `json:"interrupted,omitempty"`
	Damage         *Damage `json:"damage,omitempty"`
	Files          []File  `json:"files,omitempty"` // if there are several
}

// Damage is why a capture could not be read to its end.
type Damage struct {
	File     string `json:"file"`
	Offset   int64  `json:"offset"`
	CutShort bool   `json:"cut_short"` // it merely stops inside its last record
	Message  string `json:"message"`
}

// Packets counts what the capture holds.
type Packets struct {
	Total          int64            `json:"total"`     // frames
	RDMA           int64            `json:"rdma"`      // packets with a BTH
	Datagrams      int64            `json:"datagrams"` // UD, apart from QP 1's
	Copies         int64            `json:"copies"`    // already seen on another interface or at another point
	Unfollowed     int64            `json:"unfollowed"`
	UnknownOpcodes int64            `json:"unknown_opcodes"`
	ByContent      map[string]int64 `json:"by_content"`
	ByOpcode       map[string]int64 `json:"by_opcode"`
}

// ICRC counts the verdicts on the RDMA packets.
type ICRC struct {
	Valid     int64 `json:"valid"`
	Invalid   int64 `json:"invalid"`
	Unchecked int64 `json:"unchecked"`
}

// Pairing is how a connection's two QPs were matched.
type Pairing string

// The pairings, from the surest.
const (
	ByCM          Pairing = "cm"
	ByPSN         Pairing = "psn"
	ByElimination Pairing = "elimination" // the hosts had no other unpaired QPs
	ByOrder       Pairing = "order"       // several QPs fit equally well
	Unpaired      Pairing = "none"
)

// A Connection is a pair of RC or UC QPs. A is the end that asked for it, or else the first to send.
type Connection struct {
	ID         int       `json:"id"`
	Transport  string    `json:"transport"`
	A          End       `json:"a"`
	B          End       `json:"b"`
	PairedBy   Pairing   `json:"paired_by"`
	Service    string    `json:"service,omitempty"`
	Protocol   Protocol  `json:"protocol,omitempty"`
	Closed     bool      `json:"closed"`
	MTU        int       `json:"mtu,omitempty"`
	FirstFrame int64     `json:"first_frame"`
	Start      Seconds   `json:"start"`
	Duration   Seconds   `json:"duration"`
	Packets    int64     `json:"packets"`
	Bytes      int64     `json:"bytes"`
	Goodput    float64   `json:"goodput_bits_per_second"`
	AToB       Direction `json:"a_to_b"`
	BToA       Direction `json:"b_to_a"`
	Paused     Seconds   `json:"paused,omitempty"` // how long pause frames held it up
	NVMe       *NVMe     `json:"nvme,omitempty"`
}

// An End is one QP.
type End struct {
	Address string  `json:"address"`
	QP      *uint32 `json:"qp"` // nil if no packet names it
}

// A Direction is the requests of one end, and how they fared.
type Direction struct {
	FirstPSN   *uint32   `json:"first_psn"`
	Messages   int64     `json:"messages"`
	Packets    int64     `json:"request_packets"`
	Resent     int64     `json:"resent"`
	Duplicates int64     `json:"duplicates"`
	Bytes      int64     `json:"bytes"` // that travel this way, whichever end asked
	RTT        RTT       `json:"rtt"`
	Stalls     Stalls    `json:"stalls"`
	Latency    []Latency `json:"latency,omitempty"`

	// Of all packets that travel this way.
	DSCP         []int `json:"dscp,omitempty"`
	VLANPriority []int `json:"vlan_priority,omitempty"`
	Marked       int64 `json:"marked"`
	CNPs         int64 `json:"cnps"` // that came back for them
}

// RTT is the time from a request to its response, as seen at the point of capture.
type RTT struct {
	Samples int64   `json:"samples"`
	Min     Seconds `json:"min"`
	Mean    Seconds `json:"mean"`
	Max     Seconds `json:"max"`
}

// Stalls are the times from a packet that had to be sent again to its answer, and the long silences.
type Stalls struct {
	Count   int64   `json:"count"`
	Total   Seconds `json:"total"`
	Longest Seconds `json:"longest"`
}

// A Finding is the events of one kind and one likely cause, on one connection or between two hosts.
type Finding struct {
	Kind       Kind     `json:"kind"`
	Severity   Severity `json:"severity"`
	Count      int64    `json:"count"`
	Connection int      `json:"connection,omitempty"`
	From       string   `json:"from,omitempty"` // the requester, or the packets' sender
	To         string   `json:"to,omitempty"`
	Frames     []int64  `json:"frames"` // the first of them
	Time       Seconds  `json:"time"`   // of the first event
	Cost       Seconds  `json:"cost"`
	Message    string   `json:"message"` // about the first event
	Cause      string   `json:"cause,omitempty"`

	Connections []int `json:"connections,omitempty"` // that a pause held up, the longest first

	// With several files.
	Places     []FramePlace `json:"places,omitempty"` // of the frames
	LostAfter  string       `json:"lost_after,omitempty"`
	LostBefore string       `json:"lost_before,omitempty"`
	Between    []string     `json:"between,omitempty"` // the two files between which packets were delayed, marked or changed
}

// Faults returns how many findings are errors or warnings.
func (r *Report) Faults() (n int) {
	for _, f := range r.Findings {
		if f.Severity != Note {
			n++
		}
	}
	return n
}

// Select keeps only the connections with these numbers, if any are given, and
// the findings about them or about all traffic between their hosts.
func (r *Report) Select(ids []int) error {
	if len(ids) == 0 {
		return nil
	}
	between := map[[2]string]bool{{}: true}
	for _, id := range ids {
		at := slices.IndexFunc(r.Connections, func(c Connection) bool { return c.ID == id })
		if at < 0 {
			return fmt.Errorf("there is no connection %d: the capture has %s", id, Count(int64(len(r.Connections)), "connection"))
		}
		a, b := r.Connections[at].A.Address, r.Connections[at].B.Address
		between[[2]string{a, b}], between[[2]string{b, a}] = true, true
	}
	other := func(id int, from, to string) bool {
		return !slices.Contains(ids, id) && (id != 0 || !between[[2]string{from, to}])
	}
	r.Connections = slices.DeleteFunc(r.Connections, func(c Connection) bool { return !slices.Contains(ids, c.ID) })
	r.Findings = slices.DeleteFunc(r.Findings, func(f Finding) bool { return other(f.Connection, f.From, f.To) })
	r.Traces = slices.DeleteFunc(r.Traces, func(t *Trace) bool { return other(t.Connection, t.From, t.To) })
	return nil
}
