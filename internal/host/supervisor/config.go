package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/wire"
)

// The limits of one supervisor.
const (
	MaxDevices = shim.Devices // of a host
	MaxNodes   = 250          // so that a node's number is the last byte of its addresses
	MaxPorts   = 1024         // devices of all nodes together
)

// Config describes a run, or all of a cluster but its shape.
type Config struct {
	Name     string // by which exec and ctl find it; may be empty
	Command  []string
	Devices  []Device         // of each host
	Profile  *profile.Profile // of every device; nil for the default
	Faults   []string
	Seed     uint64
	Recorder wire.Recorder
	BusyPoll bool      // a program that polls an empty CQ keeps its processor
	Log      io.Writer // takes the lines that explain failures

	Check    bool      // look for mistakes, and fail a command that makes one
	Findings io.Writer // takes the reports of those
	Ignored  []diag.Kind
}

// A Device describes one device of a host.
type Device struct {
	Name string
	// Open opens the device's link: at the start, and each time that the device is plugged in again.
	// A cluster's devices have none.
	Open func() (wire.Link, error)
}

// A Cluster gives the shape of a cluster.
type Cluster struct {
	Nodes        int
	NoNamespaces bool
	Rate         int64         // of each port, in bits a second; 0 for no limit
	Latency      time.Duration // from one port to another
	Lossy        bool
}

// A Result says how a run ended.
type Result struct {
	Status   int            // the command's exit status, or 128 plus Signal
	Signal   syscall.Signal // that ended the command, or 0
	Faults   []fault.Count
	Findings []diag.Finding // all the diagnostics, the gravest first
}

// A StartError says that the command could not be started.
type StartError struct {
	Name string
	Err  error
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.Name, e.Err) }

// Status returns the exit status that a shell would give.
func (e *StartError) Status() int {
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, os.ErrNotExist) {
		return 127
	}
	return 126
}
