package emu_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An end is a device with one QP and one buffer.
type end struct {
	link   *emu.Link
	device *verbs.Device
	qp     *verbs.QP
	cq     *verbs.CQ
	mr     *verbs.MR
}

// connect returns two new devices whose QPs are connected.
func connect(network *emu.Network, options *verbs.ConnectOptions) (client, server end) {
	for _, e := range []*end{&client, &server} {
		e.link = must(network.Link())
		e.device = must(verbs.Open(e.link, nil))
		pd := must(e.device.AllocPD())
		e.cq = must(e.device.CreateCQ(16))
		e.qp = must(pd.CreateQP(verbs.QPConfig{SendCQ: e.cq}))
		e.mr = must(pd.Register(make([]byte, 64), verbs.LocalWrite|verbs.RemoteWrite))
	}
	check(client.qp.Connect(server.qp.Endpoint(), options))
	check(server.qp.Connect(client.qp.Endpoint(), options))
	return client, server
}

// A WRITE survives a lost ACK, but not a partition. Its timeouts take no real time.
func Example() {
	network := must(emu.New(emu.Config{Seed: 1, Faults: []string{"drop,op=ack,nth=1"}}))
	client, server := connect(network, &verbs.ConnectOptions{Timeout: time.Second})
	write := func() error {
		must(client.qp.PostSend(verbs.Write(client.mr.All(), server.mr.Remote(0))))
		_, err := client.cq.Next(context.Background())
		return err
	}

	err := write()
	fmt.Println(err, "at", network.Now().Round(time.Second), network.FaultCounts())

	network.Partition(server.link)
	err = write()
	fmt.Println(errors.Is(err, verbs.RetryExceeded), "at", network.Now().Round(time.Second))
	// Output:
	// <nil> at 1s [{drop,op=ack,nth=1 1}]
	// true at 10s
}
