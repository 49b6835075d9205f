//go:build !linux

package launch

// Main does nothing.
func Main() {}
