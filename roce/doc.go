// Package roce is the RoCEv2 transport: queue pairs, their state machines,
// retransmission and memory protection. It does no I/O, starts no goroutine,
// takes no lock and reads no clock. Programs that just want RDMA use package
// verbs; this package is for those that bring their own memory, queues or event loop.
//
// The caller supplies memory as a [Memory], receives as a [RecvSource] and a
// place for completions as a [CompletionSink], and drives a [Device] in steps:
//
//  1. [Device.Receive] for each packet that has arrived. It checks the packet and stages its payload.
//  2. [Device.Commit] writes the payloads to memory and only then publishes completions.
//  3. [Device.Transmit] expires timers and returns packets, which the caller seals and sends.
//  4. [Device.Deadline] says when the next step is due if nothing arrives.
//
// Every other call belongs between steps and is followed by a Commit. Nothing
// here is safe for concurrent use, and callbacks must not call the device.
//
// Enumerations have the values of libibverbs. An error wraps the
// [syscall.Errno] that Linux would give.
package roce
