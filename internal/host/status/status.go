// Package status is what a running device says of itself, as "softrdma stat --json" gives it.
package status

import (
	"net/netip"
	"os"
	"runtime"
	"runtime/metrics"

	"github.com/softrdma/softrdma/internal/base/diag"
)

// Format is the version of the JSON form of a [Report].
const Format = 1

// A Report describes a user's running devices.
type Report struct {
	Format   int       `json:"format"`
	Devices  []Device  `json:"devices"`
	Runs     []Run     `json:"runs,omitempty"`
	Clusters []Cluster `json:"clusters,omitempty"`
	Silent   int       `json:"silent"` // runs that did not answer, being stopped
}

// A Run is one "softrdma run". Its devices are those of the [Report] that have its process ID.
type Run struct {
	PID       int            `json:"pid"`
	Name      string         `json:"name,omitempty"`
	Command   []string       `json:"command"`
	Seconds   float64        `json:"duration"` // since it started
	Unplugged []string       `json:"unplugged,omitempty"`
	Findings  []diag.Finding `json:"findings,omitempty"` // its errors and warnings
}

// A Device is one device of a run or a cluster. Its process ID, command and duration are those of the whole.
type Device struct {
	Name    string       `json:"name"`
	Node    string       `json:"node,omitempty"` // in a cluster
	In      string       `json:"in,omitempty"`   // the name of the run or the cluster
	PID     int          `json:"pid"`
	Command []string     `json:"command"`
	Seconds float64      `json:"duration"` // since it started
	Link    string       `json:"link"`
	Addrs   []netip.Addr `json:"addresses"`
	MTU     int          `json:"mtu"` // the largest
	Up      bool         `json:"up"`
	Counts
	QPs        []QP      `json:"qps"`
	CQs        []CQ      `json:"cqs"`
	CMIDs      int       `json:"cm_ids"`
	CM         CM        `json:"cm"`
	Port       *Port     `json:"port,omitempty"` // in a cluster
	Faults     []Fault   `json:"faults,omitempty"`
	Supervisor Resources `json:"supervisor"`
}

// A QP is one queue pair.
type QP struct {
	Number     uint32     `json:"number"`
	Owner      string     `json:"owner"`
	Transport  string     `json:"transport"`
	State      string     `json:"state"`
	Why        string     `json:"why,omitempty"` // the cause of an error state
	Peer       netip.Addr `json:"peer,omitzero"`
	PeerQP     uint32     `json:"peer_qp,omitempty"`
	SendPSN    uint32     `json:"send_psn"`
	RecvPSN    uint32     `json:"recv_psn"`
	Unfinished int        `json:"unfinished"` // send requests
	Counts
}

// A CQ is one completion queue.
type CQ struct {
	Owner      string `json:"owner"`
	Size       uint32 `json:"size"`
	Unread     uint32 `json:"unread"`      // completions that the program has yet to poll
	WorkQueues int    `json:"work_queues"` // that complete here
	Events     uint32 `json:"events"`      // sent to its completion channel
	Overrun    bool   `json:"overrun"`
}

// CM holds the counters of a device's connection manager.
type CM struct {
	Exchanges   int    `json:"exchanges"` // alive now
	Sent        uint64 `json:"sent"`
	Received    uint64 `json:"received"`
	Repeats     uint64 `json:"repeats"`      // messages sent again for lack of an answer
	Timeouts    uint64 `json:"timeouts"`     // messages that were never answered
	Duplicates  uint64 `json:"duplicates"`   // messages received again
	Malformed   uint64 `json:"malformed"`    // packets that hold no valid message
	Unmatched   uint64 `json:"unmatched"`    // messages for no exchange, or for one in another state
	Refused     uint64 `json:"refused"`      // requests rejected without asking the program
	BacklogFull uint64 `json:"backlog_full"` // requests dropped for lack of room
	OutboxFull  uint64 `json:"outbox_full"`  // replies dropped for lack of room
}

// Counts holds the counters that are not zero, by name, and the rates of payload.
type Counts struct {
	Counters map[string]uint64 `json:"counters"`
	Drops    map[string]uint64 `json:"drops"` // of packets, by cause
	SendRate float64           `json:"sent_bytes_per_second"`
	RecvRate float64           `json:"received_bytes_per_second"`
}

// A Fault says how often a rule has fired.
type Fault struct {
	Rule   string `json:"rule"`
	Target string `json:"target,omitempty"` // in a list of all the rules of a run or a cluster
	Fired  uint64 `json:"fired"`
}

// Resources says what a supervisor holds.
type Resources struct {
	HeapBytes   uint64 `json:"heap_bytes"` // live at the last collection
	Descriptors int    `json:"descriptors"`
	Goroutines  int    `json:"goroutines"`
}

// Measure returns the resources of this process.
func Measure() Resources {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	descriptors, _ := os.ReadDir("/proc/self/fd") // 0 means unknown
	return Resources{heap[0].Value.Uint64(), len(descriptors), runtime.NumGoroutine()}
}
