package testenv

import (
	"path/filepath"
	"testing"
)

// LockGuest waits until no other test on this machine runs a guest, and keeps it so until this test
// ends. Packages are tested in parallel, and emulated machines that share a CPU miss their timeouts.
//
// Call it before a command that boots a guest itself. It is not reentrant, and labtest.Start calls it.
func LockGuest(t testing.TB) {
	t.Helper()
	unlock, err := lockFile(filepath.Join(publicTemp(), "softrdma-guest.lock"))
	if err != nil {
		t.Fatalf("taking the guest lock: %v", err)
	}
	t.Cleanup(unlock)
}
