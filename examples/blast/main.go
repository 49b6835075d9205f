// Blast streams messages one way, as fast as the send queue takes them.
//
// A completion for every message costs time, so the client asks for only one
// in 16. That one vouches for those before it, and only polling it frees their
// places in the send queue and their buffers. A sender that never asks fills
// its queue for good.
//
//	go run ./examples/blast
//	go run ./examples/blast -listen    # and: -connect 127.0.0.1
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/verbs/cm"
)

const (
	messages    = 20_000
	size        = 4096
	depth       = 128
	signalEvery = 16
)

func main() { demo.Main(server, client, 1) }

// fill writes a message's number all over it.
func fill(message []byte, number int) {
	binary.BigEndian.PutUint64(message, uint64(number))
	for n := 8; n < len(message); n *= 2 {
		copy(message[n:], message[:n])
	}
}

func client(ctx context.Context, n *demo.Node) error {
	// To post for itself, the client brings its own QP. Closing the device closes all of this.
	pd, err := n.Device.AllocPD()
	if err != nil {
		return err
	}
	buffers, err := pd.Register(make([]byte, depth*size), 0)
	if err != nil {
		return err
	}
	cq, err := n.Device.CreateCQ(depth) // if the QP fails, every request makes a completion
	if err != nil {
		return err
	}
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, SendDepth: depth})
	if err != nil {
		return err
	}
	conn, err := cm.Dial(ctx, n.Device, n.Server, &cm.Config{QP: qp})
	if err != nil {
		return err
	}
	defer conn.Close()

	start, completions := time.Now(), 0
	for posted, finished := 0, 0; finished < messages; completions++ {
		for ; posted < min(finished+depth, messages); posted++ {
			at := posted % depth * size
			fill(buffers.Bytes()[at:at+size], posted)
			request := verbs.Send(buffers.Slice(at, at+size)).WithID(uint64(posted))
			if (posted+1)%signalEvery != 0 && posted+1 != messages {
				request = request.Unsignaled()
			}
			if _, err := qp.PostSend(request); err != nil {
				return err
			}
		}
		done, err := cq.Next(ctx)
		if err != nil {
			return err
		}
		finished = int(done.ID) + 1
	}
	n.Printf("sent %d messages with %d completions, at %.0f MB/s", messages, completions, messages*size/1e6/time.Since(start).Seconds())
	return nil
}

func server(ctx context.Context, n *demo.Node) error {
	listener, err := cm.Listen(n.Device, n.Server, &cm.Config{MessageSize: size, Depth: 4 * depth})
	if err != nil {
		return err
	}
	defer listener.Close()
	n.Ready()
	conn, err := listener.Accept(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	want := make([]byte, size)
	for number := range messages {
		message, err := conn.Recv(ctx)
		if err != nil {
			return err
		}
		if fill(want, number); !bytes.Equal(message, want) {
			return fmt.Errorf("message %d has the wrong bytes", number)
		}
	}
	n.Printf("all %d messages are intact and in order", messages)
	return conn.Wait(ctx)
}
