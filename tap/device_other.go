//go:build !linux

package tap

import (
	"errors"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

func openDevice(Config) (device, wire.LinkInfo, error) {
	return nil, wire.LinkInfo{}, refusal.New(errors.ErrUnsupported, "tap: a TAP device needs Linux: use a UDP link or the emulated network")
}

func openStream(string, *host) (device, error) {
	return nil, refusal.New(errors.ErrUnsupported, "tap: a link on a Unix socket needs Linux: use a UDP link or the emulated network")
}
