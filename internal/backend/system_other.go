//go:build !ibverbs

package backend

import "syscall"

// OpenSystem opens a device through libibverbs, which this build lacks.
func OpenSystem(string) (Device, error) {
	return nil, Refuse(syscall.EOPNOTSUPP,
		"this program cannot drive the system's RDMA devices: install libibverbs-dev and librdmacm-dev, and build it with 'go build -tags ibverbs'")
}
