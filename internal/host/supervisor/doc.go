// Package supervisor runs a command whose processes see an RDMA device where the kernel has none.
//
// The processes keep their own libibverbs and librdmacm. A preloaded library, package shim, carries
// their system calls here, where packages uverbs and ucma answer them as Linux would. The
// supervisor reaches their memory with process_vm_readv and process_vm_writev.
//
// Each run has a private folder, which holds the shim, two sockets, the run's share of /sys and
// /dev, and a note of each port on which it listens. It works on Linux only.
package supervisor
