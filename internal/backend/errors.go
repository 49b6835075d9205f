package backend

import (
	"errors"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// Errors that both back ends give.
var (
	ErrClosed  = errors.New("the object or its device is closed")
	ErrOverrun = errors.New("the CQ overran and lost completions: poll it sooner or make it larger")
	// ErrKilled comes from every call on a device whose host has crashed.
	ErrKilled = refusal.New(errors.Join(ErrClosed, syscall.EIO), "the device was killed")
)

// Foreign refuses an object that a call cannot use, such as "CQ".
func Foreign(what string) error {
	return refusal.Invalid("the %s is closed or belongs to another device", what)
}
