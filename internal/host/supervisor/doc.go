// Package supervisor runs commands whose processes see RDMA devices where the kernel has none.
//
// The processes keep their own libibverbs and librdmacm. A preloaded library, package shim, carries
// their system calls here, where packages uverbs and ucma answer them as Linux would. The
// supervisor reaches their memory with process_vm_readv and process_vm_writev.
//
// A supervisor owns hosts, and a host owns devices. [Run] makes one host, whose devices are on real
// links. [RunCluster] makes a host for each node, and joins their devices by rails to a switch in this
// process. [Exec], [Control] and [Report] are for other processes, and reach a supervisor through its
// control socket.
//
// Each supervisor has a private folder, which holds the shim, the sockets and each host's share of
// /sys and /dev. The package works on Linux only.
package supervisor
