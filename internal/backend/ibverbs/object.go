//go:build ibverbs && linux && cgo

package ibverbs

import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// A systemObject keeps one of the library's objects from being freed while it is in use, and from being used afterwards.
type systemObject struct {
	system  *system
	pointer unsafe.Pointer
	serial  uint64
	subject backend.Event // names the object in its asynchronous events
	destroy func() error
	// afterwards, if set, follows destroy without the lock, which waiters need in order to leave.
	afterwards func()

	closing sync.Mutex
	use     sync.RWMutex
	closed  bool
}

// add enters an object that the library has just made. It needs the device's life.
func (s *system) add(o *systemObject, pointer unsafe.Pointer, destroy func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made++
	o.system, o.pointer, o.serial, o.destroy = s, pointer, s.made, destroy
	s.objects[pointer] = o
}

// do runs f unless the object is closed, and keeps it open meanwhile.
func (o *systemObject) do(f func() error) error {
	o.use.RLock()
	defer o.use.RUnlock()
	if o.closed {
		return backend.ErrClosed
	}
	return f()
}

// makeChild is do for a call that makes another object.
func (o *systemObject) makeChild(f func() error) error {
	return o.system.do(func() error { return o.do(f) })
}

func (o *systemObject) object() *systemObject { return o }

// A loan holds open the objects that a call was given as arguments.
type loan []*systemObject

// borrow returns the argument as a T, if it is an open one of the device. It does not
// wait for a Close that is under way, so one loan may hold an object more than once.
func borrow[T interface{ object() *systemObject }](l *loan, s *system, argument interface{ Close() error }) (T, bool) {
	t, ok := argument.(T)
	if !ok || t.object().system != s || !t.object().use.TryRLock() {
		return t, false
	}
	*l = append(*l, t.object())
	return t, !t.object().closed
}

func (l *loan) end() {
	for _, o := range *l {
		o.use.RUnlock()
	}
	clear(*l)
	*l = (*l)[:0]
}

func (o *systemObject) Close() error {
	o.closing.Lock()
	defer o.closing.Unlock()
	if o.closed {
		return nil
	}
	o.use.Lock()
	err := o.destroy()
	o.closed = err == nil
	o.use.Unlock()
	if err != nil {
		return err
	}
	if o.afterwards != nil {
		o.afterwards()
	}
	s := o.system
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[o.pointer] == o { // the library may have used the address again already
		delete(s.objects, o.pointer)
	}
	return nil
}

// status turns the result of a call into an error. Some providers negate the errno.
func status(result C.int) error {
	if result == 0 {
		return nil
	}
	return syscall.Errno(max(result, -result))
}

// hints give the usual cause of each errno from one call.
type hints map[syscall.Errno]string

// explained adds what is known to the errno of a call that failed.
func explained(err error, h hints) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO // the library set none
	}
	if hint, ok := h[errno]; ok {
		return refusal.New(errno, "%s", hint)
	}
	return refusal.New(errno, "the device refused: %v", errno)
}

// refused is explained with the name of what was tried.
func refused(action string, err error, h hints) error {
	return fmt.Errorf("%s: %w", action, explained(err, h))
}

// check is refused for a call that returns its errno, and may have succeeded.
func check(action string, result C.int, h hints) error {
	if result == 0 {
		return nil
	}
	return refused(action, status(result), h)
}

const lockedMemoryHint = "the device or the limit on locked memory has no room for it: see 'ulimit -l'"
