// Package verbs is the RDMA verbs API for Go. The same program runs on a device
// made of software, over any [wire.Link], and on a device of the system.
//
//	link, err := udp.Open(udp.Config{})    // or a link from package tap or emu
//	dev, err := verbs.Open(link, nil)      // or verbs.OpenSystem("mlx5_0")
//	pd, err := dev.AllocPD()
//	mr, err := pd.Register(buf, verbs.LocalWrite|verbs.RemoteWrite)
//	cq, err := dev.CreateCQ(256)
//	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
//	err = qp.Connect(peer, nil)            // peer is the other side's qp.Endpoint()
//	_, err = qp.PostSend(verbs.Write(mr.Slice(0, 64), remote).WithID(7))
//	n, err := cq.Wait(ctx, done)           // then check done[i].Err()
//
// Package verbs/cm does all of that set-up in one call.
//
// # Memory
//
// The device reads and writes registered memory on its own. Leave a request's
// bytes alone from its post until its completion. Where a peer may write at any
// time, use [MR.ReadAt] and [MR.WriteAt]: a plain access is a data race.
//
// # Errors
//
// A refused call returns an error that names the cause and matches, with
// [errors.Is], the [syscall.Errno] that Linux would give. A request that was
// accepted can still fail: [Completion.Err] then says why, and matches its [Status].
//
// # Concurrency
//
// Everything is safe for concurrent use. Close is idempotent and wakes those who
// wait on the object, and closing a [Device] closes everything made from it.
package verbs
