//go:build !linux

package supervisor

import (
	"errors"
	"io"

	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/status"
)

var errNotLinux = errors.New("this command works on Linux only; here, use the Go API or pingpong")

// Run fails.
func Run(Config) (Result, error) { return Result{}, errNotLinux }

// RunCluster fails.
func RunCluster(Config, Cluster) (Result, error) { return Result{}, errNotLinux }

// Reenter does nothing.
func Reenter(bool) (result Result, done bool) { return result, false }

// Exec fails.
func Exec(string, string, []string, io.Writer) (Result, error) { return Result{}, errNotLinux }

// Control fails.
func Control(string, control.Request) (control.Response, error) {
	return control.Response{}, errNotLinux
}

// CheckCommand fails.
func CheckCommand(string) error { return errNotLinux }

// Report fails.
func Report(string) (status.Report, error) { return status.Report{}, errNotLinux }

// Mimic does nothing.
func (Result) Mimic() {}
