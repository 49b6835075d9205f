// Pingpong bounces a message between two QPs, with nothing but package verbs:
// every step from opening a device to the completion. The numbered steps are in
// this file. Beside it, start.go opens the device and finds the peer.
//
// Either end can be the stock "ibv_rc_pingpong -g INDEX", with its other defaults.
//
//	go run ./examples/pingpong
//	go run ./examples/pingpong -listen    # and: -connect 127.0.0.1
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/softrdma/softrdma/verbs"
)

const (
	size   = 4096
	rounds = 1000
	mtu    = 1024
)

// An end is one side of the game.
type end struct {
	memory *verbs.MR // the outgoing message, then the incoming one
	cq     *verbs.CQ
	qp     *verbs.QP
}

// prepare makes all that can be made before the peer is known. Closing the device closes it.
func prepare(device *verbs.Device) (e end, err error) {
	// 1. A protection domain says which memory and which QPs belong together.
	pd, err := device.AllocPD()
	if err != nil {
		return e, err
	}
	// 2. The device touches only memory that is registered, and writes only where it is allowed to.
	if e.memory, err = pd.Register(make([]byte, 2*size), verbs.LocalWrite); err != nil {
		return e, err
	}
	// 3. Every request ends as a completion, in a completion queue.
	if e.cq, err = device.CreateCQ(4); err != nil {
		return e, err
	}
	// 4. Requests go into a queue pair: one queue of sends and one of receives.
	if e.qp, err = pd.CreateQP(verbs.QPConfig{Transport: verbs.RC, SendCQ: e.cq}); err != nil {
		return e, err
	}
	// 5. From RESET to INIT, where the QP takes receives. One must be there before the first message is.
	if err := e.qp.Modify(verbs.QPAttr{State: verbs.StateInit}, verbs.AttrState|verbs.AttrAccess); err != nil {
		return e, err
	}
	return e, e.postReceive()
}

func (e end) outgoing() []byte { return e.memory.Bytes()[:size] }
func (e end) incoming() []byte { return e.memory.Bytes()[size:] }

func (e end) postReceive() error {
	_, err := e.qp.PostRecv(verbs.Recv(e.memory.Slice(size, 2*size)))
	return err
}

func (e end) postSend() error {
	_, err := e.qp.PostSend(verbs.Send(e.memory.Slice(0, size)))
	return err
}

// connect is what [verbs.QP.Connect] does in one call.
func (e end) connect(local, peer verbs.Endpoint) error {
	// 6. To RTR, ready to receive: who the peer is, and the first sequence number that it will use.
	err := e.qp.Modify(verbs.QPAttr{
		State: verbs.StateRTR, Path: verbs.Path{Src: local.Addr, Dst: peer.Addr}, MTU: mtu,
		DestQPN: peer.QPN, RecvPSN: peer.PSN, PeerReadDepth: 1, MinRNRTimer: 12,
	}, verbs.AttrState|verbs.AttrPath|verbs.AttrMTU|verbs.AttrDestQPN|verbs.AttrRecvPSN|verbs.AttrPeerReadDepth|verbs.AttrMinRNRTimer)
	if err != nil {
		return err
	}
	// 7. To RTS, ready to send: our own first number, and how hard to try. Timeout 17 is half a second.
	return e.qp.Modify(verbs.QPAttr{
		State: verbs.StateRTS, SendPSN: local.PSN, Timeout: 17, RetryCount: 7, RNRRetry: 7, ReadDepth: 1,
	}, verbs.AttrState|verbs.AttrSendPSN|verbs.AttrTimeout|verbs.AttrRetryCount|verbs.AttrRNRRetry|verbs.AttrReadDepth)
}

// await is step 8. Until a request's completion has been polled, its memory is the device's.
func (e end) await(ctx context.Context, completions int) error {
	for range completions {
		if _, err := e.cq.Next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// ping sends each message and checks its echo.
func (e end) ping(ctx context.Context) error {
	for round := range rounds {
		for i := range size {
			e.outgoing()[i] = byte(round + i)
		}
		if err := e.postSend(); err != nil {
			return err
		}
		if err := e.await(ctx, 2); err != nil { // the send and the receive, in either order
			return err
		}
		if !bytes.Equal(e.incoming(), e.outgoing()) {
			return fmt.Errorf("round %d: the echo differs", round)
		}
		if err := e.postReceive(); err != nil {
			return err
		}
	}
	fmt.Printf("client: %d echoes of %d bytes, all intact\n", rounds, size)
	return nil
}

// pong sends each message back.
func (e end) pong(ctx context.Context) error {
	for round := range rounds {
		if err := e.await(ctx, min(round+1, 2)); err != nil { // a receive, and the last round's send
			return err
		}
		copy(e.outgoing(), e.incoming())
		if err := e.postReceive(); err != nil {
			return err
		}
		if err := e.postSend(); err != nil {
			return err
		}
	}
	return e.await(ctx, 1)
}

// play runs one end. The peers know nothing of each other, so they trade
// endpoints by other means. The server answers only once it can receive.
func play(ctx context.Context, device *verbs.Device, side io.ReadWriter, client bool) error {
	e, err := prepare(device)
	if err != nil {
		return err
	}
	local := e.qp.Endpoint()
	if client {
		if err := tell(side, local); err != nil {
			return err
		}
	}
	peer, err := hear(side)
	if err != nil {
		return err
	}
	if err := e.connect(local, peer); err != nil {
		return err
	}
	if client {
		if _, err := io.WriteString(side, "done\x00"); err != nil { // the stock server waits for this
			return err
		}
		return e.ping(ctx)
	}
	if err := tell(side, local); err != nil {
		return err
	}
	if _, err := io.ReadFull(side, make([]byte, len("done\x00"))); err != nil {
		return err
	}
	return e.pong(ctx)
}
