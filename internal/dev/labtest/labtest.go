// Package labtest gives a test a guest with the real rxe.
//
//	func TestAgainstRxe(t *testing.T) {
//		l := labtest.Start(t, lab.Config{}, "ibv_devinfo")
//		if l == nil {
//			return
//		}
//		out, err := l.Command(t.Context(), "ibv_devinfo").Output()
//		...
//	}
//
// A boot takes seconds, so a package should have one such test, with subtests.
package labtest

import (
	"errors"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
)

// Start moves the test into a private network namespace and boots a guest there, which lasts until
// the test ends. The programs are those that the test runs, on either side.
//
// As with [testenv.InNamespace], the test runs again in a second process, and only there does Start
// return a lab. In the first it returns nil, and the caller must then return. The test is skipped
// under -short, and treated as [testenv.Missing] says if the machine lacks something.
func Start(t *testing.T, config lab.Config, programs ...string) *lab.Lab {
	t.Helper()
	Needs(t, config, programs...)
	if !testenv.InNamespace(t) {
		return nil
	}
	testenv.LockGuest(t)
	l, err := lab.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if console := l.Console(); t.Failed() && console != "" {
			t.Logf("the guest's console:\n%s", console)
		}
		if err := l.Close(); err != nil {
			t.Errorf("closing the lab: %v", err)
		}
	})
	return l
}

// Needs states the needs of a test that boots a guest, and fetches the kernel. Start calls it. A
// test that runs a command such as "softrdma lab" calls it itself, and then [testenv.LockGuest].
func Needs(t testing.TB, config lab.Config, programs ...string) {
	t.Helper()
	testenv.Long(t)
	testenv.Programs(t, programs...)
	err := lab.Prepare(t.Context(), config)
	if missing, ok := errors.AsType[*lab.MissingError](err); ok {
		testenv.Missing(t, "%s", missing.Need)
	} else if err != nil {
		t.Fatal(err)
	}
	testenv.Namespaces(t)
}
