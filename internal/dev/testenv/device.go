package testenv

import (
	"os"
	"testing"
	"time"
)

// Device returns $SOFTRDMA_TEST_DEVICE: the system's device on which the tests
// of the Go API are to run. If it is empty, they use the emulated network.
func Device() string { return os.Getenv("SOFTRDMA_TEST_DEVICE") }

// Emulation states that the test is about the emulated network or the engine, and so skips on a [Device].
func Emulation(t testing.TB) {
	t.Helper()
	if Device() != "" {
		t.Skip("this test is about emulation")
	}
}

// Patience returns how long to wait for something that must happen: the duration
// in $SOFTRDMA_TEST_PATIENCE, for a device that is known not to do it, or else a minute.
func Patience() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("SOFTRDMA_TEST_PATIENCE")); err == nil {
		return d
	}
	return time.Minute
}
