// Package sim runs random workloads under random faults in virtual time, and
// holds what the application sees against package model.
//
// [Generate] turns a seed into a [Scenario], which is plain data. [Run] plays
// one, always with the same packets at the same times.
package sim

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/softrdma/softrdma/internal/tool/sim/model"
)

// formatVersion is that of a saved scenario.
const formatVersion = 1

// A Scenario is a network, its connections and what the applications do.
// It stays valid when any of its steps are left out.
type Scenario struct {
	Version int    `json:"format"`
	Seed    uint64 `json:"seed"` // of the faults, keys and data

	Devices int           `json:"devices"`
	Latency time.Duration `json:"latency_ns"`
	Rate    int64         `json:"bits_per_second,omitzero"`
	Queue   int           `json:"queue,omitzero"`
	ECN     bool          `json:"ecn,omitzero"`
	Window  int           `json:"window,omitzero"` // of each link
	Largest int           `json:"largest"`         // message, and so the size of a receive

	Pairs []Pair `json:"pairs"`
	Steps []Step `json:"steps"`
}

// A Pair is two QPs that talk to each other. Pair n has the ends 2n and 2n+1.
type Pair struct {
	Transport model.Transport `json:"transport"`
	Devices   [2]int          `json:"devices"`
	IPv6      bool            `json:"ipv6,omitzero"`
	SRQ       bool            `json:"srq,omitzero"`
	CM        bool            `json:"cm,omitzero"` // the connection manager connects it, under the faults
	MTU       int             `json:"mtu"`
	PSNs      [2]uint32       `json:"psns"`

	SendDepth  int           `json:"send_depth"`
	ReadDepth  int           `json:"read_depth"`
	Timeout    time.Duration `json:"timeout_ns"`
	RNRDelay   time.Duration `json:"rnr_delay_ns"`
	Retries    int           `json:"retries"`
	RNRRetries int           `json:"rnr_retries"` // 7 RNR retries never run out
}

// An Action is what a step does. Each [model.Op] is one too, and posts that request.
type Action string

// The other actions.
const (
	postReceive   Action = "receive"
	wait          Action = "wait"
	poll          Action = "poll"
	networkFaults Action = "network-faults"
	deviceFaults  Action = "device-faults"
	partition     Action = "partition"
	heal          Action = "heal"
	drain         Action = "drain"  // to SQD
	resume        Action = "resume" // from SQD or SQE
	breakQP       Action = "break"  // to ERR
	disconnect    Action = "disconnect"
	closeQP       Action = "close"
	reconnect     Action = "reconnect" // both ends, through RESET
	revokeBuffer  Action = "revoke-buffer"
	revokeExposed Action = "revoke-exposed"
	closeDevice   Action = "close-device"
)

// A Flaw is a mistake that a request makes on purpose.
type Flaw string

const (
	wrongKey   Flaw = "key"
	wrongRange Flaw = "range"
	misaligned Flaw = "alignment"
	closedMR   Flaw = "closed-region"
)

// A Step is one thing that an application or the network does. Fields that do not suit its action are ignored.
type Step struct {
	Do  Action `json:"do"`
	End int    `json:"end,omitzero"`

	Size       int  `json:"size,omitzero"`
	Offset     int  `json:"offset,omitzero"`
	ExtraSpans int  `json:"extra_spans,omitzero"`
	Imm        bool `json:"imm,omitzero"`
	Inline     bool `json:"inline,omitzero"`
	Unsignaled bool `json:"unsignaled,omitzero"`
	Fence      bool `json:"fence,omitzero"`
	Window     bool `json:"window,omitzero"` // go through the peer's memory window; a SEND invalidates it
	Group      bool `json:"group,omitzero"`  // multicast
	Flaw       Flaw `json:"flaw,omitzero"`

	Time  time.Duration `json:"time_ns,omitzero"`
	Rules []string      `json:"rules,omitzero"`
}

func (s Step) String() string {
	text, _ := json.Marshal(s) // it has nothing that could fail
	return string(text)
}

// Limits on a scenario.
const (
	maxFile                  = 4 << 20
	maxDevices               = 16
	maxPairs                 = 64
	maxSteps                 = 2000
	maxLargest               = 256 << 10
	maxSpans                 = 4
	maxInline                = 64
	minRate, maxRate   int64 = 1e9, 1e12 // on a slower link, the largest message outlasts the shortest timeout
	minQueue, maxQueue       = 4200, 32 << 20
	maxWait                  = time.Minute
)

// JSON returns the scenario as a file, with a line for each pair and step.
func (s *Scenario) JSON() []byte {
	text, _ := json.Marshal(s) // it has nothing that could fail
	return []byte(strings.NewReplacer(`{"transport"`, "\n\t"+`{"transport"`, `{"do"`, "\n\t"+`{"do"`).Replace(string(text)) + "\n")
}
