// Package node makes the Linux namespaces in which a process takes itself to be on a machine of its own.
//
// A [Site] holds what the nodes of one cluster have in common. Each [Node] has its own network, host
// name, System V IPC and mounts, and an [Interface] is a TAP device in that network, whose other end
// the caller holds. No process is needed to keep a node alive: descriptors hold its namespaces.
//
// The caller must be [Privileged]. An ordinary user becomes so by starting the program again with the
// attributes from [UserNamespace]. The package works on Linux only.
package node
