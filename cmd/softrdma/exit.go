package main

import (
	"context"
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

// exitStatus returns the status for a command's result, and what to print. A command that a signal
// cut short has neither failed nor been misused. One that runs until it is stopped returns no error.
func exitStatus(ctx context.Context, err error) (int, error) {
	if err == nil {
		return 0, nil
	}
	status := exitUsage
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.err
	}
	if signal, ok := errors.AsType[interruption](context.Cause(ctx)); ok && status != 0 {
		if errors.Is(err, context.Canceled) && !errors.Is(err, signal) {
			err = signal
		}
		return signal.status(), err
	}
	return status, err
}
