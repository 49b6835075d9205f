package backend

import (
	"fmt"
	"syscall"
)

type refusal struct {
	errno syscall.Errno
	text  string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.errno }

// Refuse returns an error that reads as the sentence and matches the errno.
func Refuse(errno syscall.Errno, format string, args ...any) error {
	return &refusal{errno, fmt.Sprintf(format, args...)}
}

// InRange refuses a value outside low to high, by name.
func InRange(name string, value, low, high int) error {
	if value < low || value > high {
		return Refuse(syscall.EINVAL, "%s is %d: it must be from %d to %d", name, value, low, high)
	}
	return nil
}

func errForeign(what string) error {
	return Refuse(syscall.EINVAL, "the %s is closed or belongs to another device", what)
}
