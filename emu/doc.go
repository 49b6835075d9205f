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
// # One clock
//
// For anything with goroutines or timeouts, set [Config.RealTime] and make the network inside
// [testing/synctest.Test]. The network then follows package time, whose clock the bubble makes
// virtual: timers, contexts, deadlines and packets all agree, an hour passes in moments, and a
// seed gives one outcome. Outside a bubble such a network runs in wall time.
//
// Go's scheduler still decides the order of goroutines that run at one instant. That shows if they
// share the application's own state, or one QP, or if they connect to the same peer.
//
// # Failures
//
// [Network.AddFault], [Network.Partition], [Link.Down] and [Link.Kill] cause failures, and
// [Network.RemoveFault], [Network.Heal], [Link.Up] and [Link.Start] end them.
// [Network.After] schedules any of these.
//
// # A clock of its own
//
// By default the network keeps its own virtual time, and starts no goroutine. Time moves only
// inside a call that waits, such as an empty poll of a CQ, a wait on one or [Network.Advance],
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
