// Package cm connects by IP address and port, as librdmacm does, and gives an
// endpoint that is ready to use. It talks to any rdma_cm program.
//
//	l, err := cm.Listen(dev, netip.MustParseAddrPort("0.0.0.0:7471"), nil)
//	conn, err := l.Accept(ctx)
//	msg, err := conn.Recv(ctx)
//
//	conn, err := cm.Dial(ctx, dev, netip.MustParseAddrPort("198.18.0.2:7471"), nil)
//	err = conn.Send(ctx, []byte("hello"))
//
// A [Conn] makes its own QP, CQ and buffers, and keeps receives posted. Its
// calls copy their data and return when the work is done. From there, control
// comes in steps:
//
//   - [Config.Transport] changes RC to UC or UD, and [Join] gives multicast.
//   - [Listener.Next] shows a request before it is accepted or rejected.
//   - [Shared] puts many connections on one CQ and one SRQ.
//   - [Conn.Do] runs any request of package verbs, without a copy.
//   - [Config.QP] brings your own QP, which the package then only connects.
//
// Everything is safe for concurrent use, and nothing starts a goroutine.
package cm
