//go:build !linux

package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// InNamespace needs Linux.
func InNamespace(t *testing.T) bool {
	t.Helper()
	Linux(t)
	return false
}

// Namespaces needs Linux.
func Namespaces(t testing.TB) {
	t.Helper()
	Linux(t)
}

// Unprivileged needs Linux.
func Unprivileged(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	Linux(t)
	return cmd
}

func checkOwner(string) error { return nil }

func lockFile(string) (unlock func(), err error) { return func() {}, nil }

func publicTemp() string { return os.TempDir() }
