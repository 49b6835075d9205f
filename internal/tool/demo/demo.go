// Package demo moves data between two devices under loss, and tells from their packets how it got through.
package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

const (
	mtu         = 1024
	messageSize = 4 * mtu
	bulkSize    = 1 << 20
	ackTimeout  = 60 * time.Millisecond
	actTime     = 30 * time.Second // for faults that let nothing through and never run the retries out
)

// Config holds the user's choices, which apply to the client's device.
type Config struct {
	Faults   []string // in place of each act's own
	Seed     uint64
	Recorder wire.Recorder
}

// An act is one operation, and the loss that it has to overcome.
type act struct {
	title, fault string
	perform      func(ctx context.Context, client, server *host) (outcome string, err error)
	summarize    bool
}

var acts = []act{
	{title: "SEND 4 KiB, as 4 packets", fault: "drop,op=send,nth=2", perform: send},
	{title: "WRITE 4 KiB into the server's memory", fault: "drop,op=write-last,nth=1", perform: write(messageSize)},
	{title: "READ 4 KiB from the server's memory", fault: "drop,op=read-response,nth=2", perform: read},
	{title: "Atomic: add 1 to a counter that holds 41", fault: "drop,op=atomic-ack,nth=1", perform: add},
	{title: "WRITE 1 MiB while 2% of all packets are lost", fault: "drop=2%", perform: write(bulkSize), summarize: true},
}

// Run performs the acts. It returns how often the user's own rules fired.
func Run(ctx context.Context, config Config, out io.Writer) ([]verbs.FaultCount, error) {
	story := &narrator{next: config.Recorder}
	client, server, err := openHosts(&verbs.Options{Faults: config.Faults, Seed: config.Seed, Recorder: story})
	if err != nil {
		return nil, err
	}
	defer client.device.Close()
	defer server.device.Close()
	fmt.Fprintf(out, "A reliable connection over RoCEv2, from a client at %v to a server at %v.\n",
		client.qp.Endpoint().Addr, server.qp.Endpoint().Addr)
	for _, a := range acts {
		if len(config.Faults) == 0 {
			err = client.device.SetFaults(a.fault)
		}
		if err == nil {
			err = a.run(ctx, client, server, story, out)
		}
		if err != nil {
			break
		}
	}
	if len(config.Faults) == 0 {
		return nil, err
	}
	return client.device.FaultCounts(), err
}

func (a *act) run(ctx context.Context, client, server *host, story *narrator, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, actTime)
	defer cancel()
	for _, h := range []*host{client, server} {
		_, _ = rand.Read(h.data) // never fails
		if _, err := h.mr.WriteAt(h.data, 0); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "\n%s\n", a.title)
	outcome, err := a.perform(ctx, client, server)
	story.tell(out, a.summarize)
	if err == nil {
		fmt.Fprintf(out, "  ok      %s\n", outcome)
	}
	return err
}

func send(ctx context.Context, client, server *host) (string, error) {
	if _, err := server.qp.PostRecv(verbs.Recv(server.mr.All())); err != nil {
		return "", err
	}
	if err := client.do(ctx, verbs.Send(client.mr.Slice(0, messageSize))); err != nil {
		return "", err
	}
	c, err := server.cq.Next(ctx)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("the server received %d bytes, all of them right", c.Len), server.holds(client.data[:messageSize])
}

func write(size int) func(context.Context, *host, *host) (string, error) {
	return func(ctx context.Context, client, server *host) (string, error) {
		if err := client.do(ctx, verbs.Write(client.mr.Slice(0, size), server.mr.Remote(0))); err != nil {
			return "", err
		}
		return "the server's memory holds every byte", server.holds(client.data[:size])
	}
}

func read(ctx context.Context, client, server *host) (string, error) {
	if err := client.do(ctx, verbs.Read(client.mr.Slice(0, messageSize), server.mr.Remote(0))); err != nil {
		return "", err
	}
	return "the client's memory holds every byte", client.holds(server.data[:messageSize])
}

func add(ctx context.Context, client, server *host) (string, error) {
	word := func(v uint64) []byte { return binary.NativeEndian.AppendUint64(nil, v) }
	if _, err := server.mr.WriteAt(word(41), 0); err != nil {
		return "", err
	}
	if err := client.do(ctx, verbs.FetchAdd(client.mr.Slice(0, 8), server.mr.Remote(0), 1)); err != nil {
		return "", err
	}
	return "the client fetched 41 and the counter holds 42: the add ran once", errors.Join(client.holds(word(41)), server.holds(word(42)))
}

func (h *host) holds(want []byte) error {
	got := make([]byte, len(want))
	if _, err := h.mr.ReadAt(got, 0); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return errors.New("the data arrived wrong, which is a bug in softrdma")
	}
	return nil
}
