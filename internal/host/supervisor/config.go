package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/wire"
)

// Config describes a run.
type Config struct {
	Command  []string
	Devices  []Device
	Faults   []string
	Seed     uint64
	Recorder wire.Recorder
	BusyPoll bool      // a program that polls an empty CQ keeps its processor
	Log      io.Writer // takes the lines that explain failures
}

// A Device describes one device of a host.
type Device struct {
	Name string
	// Open opens the device's link: at the start, and each time that the device is plugged in again.
	Open func() (wire.Link, error)

	ifIndex uint32 // of the link's interface, if that is in another network namespace
}

// A Result says how a run ended.
type Result struct {
	Status int            // the command's exit status, or 128 plus Signal
	Signal syscall.Signal // that ended the command, or 0
	Faults []fault.Count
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
