// Package netlink answers RDMA netlink (NETLINK_RDMA) for one host. Libibverbs finds devices through
// it and learns that fork needs no care, and iproute2's rdma command shows devices, links, resources,
// statistics and the system's settings. Linux's rdma_netlink.h defines the messages.
//
// The shim gives a program a Unix socket in place of the netlink socket. [Host.Answer] turns each
// datagram from that socket into the datagrams that Linux would send back. Every command that
// changes something fails with EPERM, as it does for a user without CAP_NET_ADMIN.
//
// The package exists on Linux only.
package netlink
