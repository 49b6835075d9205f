package devfile

import (
	"errors"
	"fmt"
	"syscall"
)

// A refusal is an errno with the sentence that explains it.
type refusal struct {
	errno syscall.Errno
	why   string
}

func (r *refusal) Error() string { return r.why }
func (r *refusal) Unwrap() error { return r.errno }

// Refuse returns an error that gives the program errno and the user a sentence.
func Refuse(errno syscall.Errno, format string, args ...any) error {
	return &refusal{errno, fmt.Sprintf(format, args...)}
}

// Errno returns what a program sees of err.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.EINVAL
}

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
