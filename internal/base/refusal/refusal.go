// Package refusal makes the errors that read as a sentence and match an errno.
//
// A program tests the errno with [errors.Is]. Its user reads the sentence, which names the cause and the cure.
package refusal

import (
	"errors"
	"fmt"
	"syscall"
)

type refusal struct {
	cause error
	text  string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.cause }

// Timeout lets a [net.OpError] that holds the error tell whether it is a timeout.
func (r *refusal) Timeout() bool { return errors.Is(r.cause, syscall.ETIMEDOUT) }

// New returns an error that reads as the sentence alone and wraps cause, which is usually a [syscall.Errno].
func New(cause error, format string, args ...any) error {
	return &refusal{cause, fmt.Sprintf(format, args...)}
}

// Invalid is [New] with EINVAL.
func Invalid(format string, args ...any) error { return New(syscall.EINVAL, format, args...) }

// InRange refuses a value outside low to high, by name.
func InRange(name string, value, low, high int) error {
	if value < low || value > high {
		return Invalid("%s is %d: it must be from %d to %d", name, value, low, high)
	}
	return nil
}

// Errno returns what a C program sees of err: 0 for nil, and EINVAL for an error that wraps no errno.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.EINVAL
}
