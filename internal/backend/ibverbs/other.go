//go:build !(ibverbs && linux && cgo)

package ibverbs

import (
	"syscall"

	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/internal/base/refusal"
)

// Open opens a device through libibverbs, which this build lacks.
func Open(string) (backend.Device, error) {
	return nil, refusal.New(syscall.EOPNOTSUPP, "this program cannot drive the system's RDMA devices: on Linux, install a C compiler, "+
		"libibverbs-dev and librdmacm-dev, and build it with 'CGO_ENABLED=1 go build -tags ibverbs'. "+
		"A release of the softrdma command holds such a build, as softrdma-ibverbs")
}
