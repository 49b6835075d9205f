package status

import "github.com/softrdma/softrdma/internal/base/diag"

// A Cluster is one "softrdma cluster". Its devices are those of the [Report] that have its process ID.
type Cluster struct {
	PID        int            `json:"pid"`
	Name       string         `json:"name,omitempty"`
	Command    []string       `json:"command"`
	Seconds    float64        `json:"duration"` // since it started
	Namespaces bool           `json:"namespaces"`
	Lossless   bool           `json:"lossless"`
	Rate       int64          `json:"bits_per_second"` // of each port, or 0 for no limit
	Latency    float64        `json:"latency"`         // in seconds
	Nodes      []Node         `json:"nodes"`
	Faults     []Fault        `json:"faults"`
	Findings   []diag.Finding `json:"findings,omitempty"` // the errors and warnings of all nodes
}

// A Node is one host of a cluster.
type Node struct {
	Name      string   `json:"name"`
	Alive     bool     `json:"alive"`
	Partition int      `json:"partition"` // the latest that named the node, or 0; nodes with the same number reach each other
	Unplugged []string `json:"unplugged,omitempty"`
}

// A Port is the fabric's port for one device. It counts the packets of the node's kernel too.
type Port struct {
	Sent      uint64  `json:"sent"`
	Delivered uint64  `json:"delivered"`
	Queued    int     `json:"queued_bytes"` // that wait for the device now
	Peak      int     `json:"peak_queued_bytes"`
	Pauses    uint64  `json:"pauses"`  // how often a full queue has held the device back
	Paused    float64 `json:"paused"`  // and for how many seconds in all
	Marked    uint64  `json:"marked"`  // packets for the device that its queue marked with ECN
	Dropped   uint64  `json:"dropped"` // packets for the device that found its queue full
	Cut       uint64  `json:"cut"`     // packets for the device that a partition stopped, or that found it down
}
