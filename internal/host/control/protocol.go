// Package control is the protocol by which "softrdma ctl", "exec" and "stat" talk to a running cluster
// or run. docs/reference/control.md specifies it for other clients.
//
// A client connects to a Unix stream socket and sends requests, each a JSON object on one line. Each
// request gets one response in the same form, once the change is in force.
package control

import (
	"net/netip"

	"github.com/softrdma/softrdma/internal/host/status"
)

const (
	// Version changes only if an existing request would come to mean something else.
	Version = 1
	// Variable is the environment variable that gives a command the path of its cluster's or run's socket.
	Variable = "SOFTRDMA_CONTROL"

	maxRequest = 64 << 10 // bytes of one line
)

// An Op is what a request asks for.
type Op string

// The operations.
const (
	FaultAdd    Op = "fault-add"
	FaultRemove Op = "fault-remove"
	FaultClear  Op = "fault-clear"
	FaultList   Op = "fault-list"
	Partition   Op = "partition"
	Heal        Op = "heal"
	Kill        Op = "kill"
	Start       Op = "start"
	Down        Op = "down"
	Up          Op = "up"
	Unplug      Op = "unplug"
	Plug        Op = "plug"
	Address     Op = "address"
	Status      Op = "status"
	// Exec hands the connection to a shepherd, after which package launch speaks on it.
	Exec Op = "exec"
)

// A Request is one line from the client.
type Request struct {
	Version int      `json:"version"`
	Op      Op       `json:"op"`
	Target  string   `json:"target,omitempty"` // NODE, NODE/DEVICE, or in a run DEVICE
	Rule    string   `json:"rule,omitempty"`
	Nodes   []string `json:"nodes,omitempty"`
	Program string   `json:"program,omitempty"` // the path of what exec will start
}

// A Response is the line that answers a request.
type Response struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"` // why the request was refused

	Address     netip.Addr     `json:"address,omitzero"`
	Faults      []status.Fault `json:"faults,omitzero"`
	Status      *status.Report `json:"status,omitempty"`
	Environment *Environment   `json:"environment,omitempty"`
}

// An Environment says what a command needs in its environment to be on a host.
type Environment struct {
	Preload  string            `json:"preload"`  // the shim, which goes first in LD_PRELOAD
	Set      map[string]string `json:"set"`      // these replace the user's values
	Defaults map[string]string `json:"defaults"` // and these do not
}
