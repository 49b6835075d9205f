// Package stream gives a [net.Conn] and a [net.Listener] over RC, so that code
// written for TCP, such as net/http, runs on RDMA.
//
//	l, err := stream.Listen(dev, netip.MustParseAddrPort("0.0.0.0:8080"), nil)
//	go http.Serve(l, handler)
//
//	conn, err := stream.Dial(ctx, dev, netip.MustParseAddrPort("198.18.0.2:8080"), nil)
//
// # The protocol
//
// Both ends use this package. Each registers a ring of bytes and gives its
// address, key and size in the connection's private data. A sender puts data
// straight into the peer's ring by WRITE, and the immediate data says how much.
// It never gets further ahead than the ring is long: the reader hands room back
// with an empty WRITE, and another marks the end of the stream.
//
// As with TCP and no keep-alive, an idle connection does not notice that its
// peer has vanished, but a Write that waits for room does.
// Unlike with TCP, no kernel sends what is left after the
// program ends, so Close waits until the peer's device has it all.
package stream
