// Package eintr repeats system calls that a signal has cut short.
package eintr

import (
	"errors"
	"syscall"
)

// Retry makes the call until it ends with anything but EINTR.
func Retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
