// Package emu is an emulated network for tests: a switch that joins any number
// of devices in one process, in virtual time, with faults drawn from a seed. It
// needs no privilege and opens no socket.
//
// Make a [Network], take a [Link] from it for each device, and open the devices
// with package verbs:
//
//	network, err := emu.New(emu.Config{Seed: 1, Faults: []string{"drop=2%"}})
//	link, err := network.Link()
//	device, err := verbs.Open(link, nil)
//
// # Virtual time
//
// The network and its devices start no goroutine. Time moves only inside a call
// that waits, such as an empty poll of a CQ, a wait on one or [Network.Advance],
// and it then jumps from event to event: a timeout of a minute costs as little
// as one of a microsecond. Deadlines of contexts stay in wall time.
//
// When one goroutine makes all the calls, the same seed gives the same packets
// at the same times. Many goroutines may use a network too. They take turns to
// run it, and [Config.Patience] keeps a slow one from making its peer time out.
//
// # A peer without a device
//
// A test may keep a link to itself, and play the other end packet by packet with
// [Link.Send], [Link.Wait] and [Link.Receive].
package emu
