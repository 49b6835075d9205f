// Package status is what a running device says of itself, as "softrdma stat --json" gives it.
package status

import (
	"net/netip"
	"os"
	"runtime"
	"runtime/metrics"
)

// Format is the version of the JSON form of a [Report].
const Format = 1

// A Report describes a user's running devices.
type Report struct {
	Format  int      `json:"format"`
	Devices []Device `json:"devices"`
	Silent  int      `json:"silent"` // runs that did not answer, being stopped
}

// A Device is one run.
type Device struct {
	PID     int          `json:"pid"`
	Command []string     `json:"command"`
	Seconds float64      `json:"duration"` // since it started
	Link    string       `json:"link"`
	Addrs   []netip.Addr `json:"addresses"`
	MTU     int          `json:"mtu"` // the largest
	Up      bool         `json:"up"`
	Counts
	QPs        []QP      `json:"qps"`
	CMIDs      int       `json:"cm_ids"`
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

// Counts holds the counters that are not zero, by name, and the rates of payload.
type Counts struct {
	Counters map[string]uint64 `json:"counters"`
	Drops    map[string]uint64 `json:"drops"` // of packets, by cause
	SendRate float64           `json:"sent_bytes_per_second"`
	RecvRate float64           `json:"received_bytes_per_second"`
}

// A Fault says how often a rule has fired.
type Fault struct {
	Rule  string `json:"rule"`
	Fired uint64 `json:"fired"`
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
