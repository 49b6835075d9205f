//go:build !linux

package supervisor

import (
	"errors"

	"github.com/softrdma/softrdma/internal/host/status"
)

var errNotLinux = errors.New("run and stat work on Linux only; here, use the Go API or pingpong")

// Run fails.
func Run(Config) (Result, error) { return Result{}, errNotLinux }

// CheckCommand fails.
func CheckCommand(string) error { return errNotLinux }

// Report fails.
func Report() (status.Report, error) { return status.Report{}, errNotLinux }

// Mimic does nothing.
func (Result) Mimic() {}
