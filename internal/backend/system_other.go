//go:build !(ibverbs && linux && cgo)

package backend

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// OpenSystem opens a device through libibverbs, which this build lacks.
func OpenSystem(string) (Device, error) {
	return nil, refusal.New(syscall.EOPNOTSUPP, "this program cannot drive the system's RDMA devices: on Linux, install a C compiler, "+
		"libibverbs-dev and librdmacm-dev, and build it with 'CGO_ENABLED=1 go build -tags ibverbs'. "+
		"A release of the softrdma command holds such a build, as softrdma-ibverbs")
}
