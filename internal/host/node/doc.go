// Package node makes the Linux namespaces in which a process takes itself to be on a machine of its own.
//
// A [Site] holds what the nodes of one cluster have in common. Each [Node] has its own network, host
// name, System V IPC and mounts, and the caller holds the other end of each [Interface] in that network.
// An interface is a TAP device or, for a user who may not open /dev/net/tun, one of a veth pair.
// No process is needed to keep a node alive: descriptors hold its namespaces.
//
// The caller must be [Privileged]. An ordinary user becomes so by starting the program again with the
// attributes from [UserNamespace]. The package works on Linux only.
package node
