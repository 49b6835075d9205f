package main

import (
	"errors"
	"fmt"
)

const (
	exitFailed = 1 // the thing tested failed
	exitUsage  = 2 // bad usage or input
)

// An exitError chooses the exit status. Any other error means bad usage or input.
type exitError struct {
	status int
	err    error // nil when there is nothing left to say
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.err) }

// failed marks err, if there is one, as a failure of the thing tested.
func failed(err error) error {
	if err == nil {
		return nil
	}
	return &exitError{status: exitFailed, err: err}
}

// exitStatus returns the status for a command's result, and what to print.
func exitStatus(err error) (int, error) {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status, exit.err
	}
	if err != nil {
		return exitUsage, err
	}
	return 0, nil
}
