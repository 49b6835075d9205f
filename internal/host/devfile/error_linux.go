package devfile

import (
	"fmt"
	"syscall"
)

// Routine reports whether err is nil or a bare errno, which is how a driver answers a library's
// probes. Any other error is worth telling the user.
func Routine(err error) bool {
	_, bare := err.(syscall.Errno) //nolint:errorlint // a wrapped errno is not routine
	return err == nil || bare
}

// Doing puts the name of an action before an error that is not routine.
func Doing(action string, err error) error {
	if Routine(err) {
		return err
	}
	return fmt.Errorf("%s: %w", action, err)
}
