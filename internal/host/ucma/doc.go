// Package ucma is /dev/infiniband/rdma_cm: it answers the commands of a stock librdmacm, which
// Linux's rdma_user_cm.h defines, with the state machines of package cm.
//
// Each open file is a [Channel], which owns IDs and queues their events. The program's descriptor
// is a pipe that holds one byte for as long as an event is queued.
//
// A [Service] serves one host, with any number of devices, which may come and go. Addresses are
// IPv4 or IPv6. The package exists on Linux only.
package ucma
