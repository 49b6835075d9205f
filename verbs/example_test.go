package verbs_test

import (
	"context"
	"fmt"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Two devices on an emulated network that loses every fifth packet. One writes into the other's memory.
func Example() {
	network := must(emu.New(emu.Config{Seed: 1, Faults: []string{"drop=20%"}}))
	open := func() (*verbs.QP, *verbs.CQ, *verbs.MR) {
		device := must(verbs.Open(must(network.Link()), nil))
		pd := must(device.AllocPD())
		cq := must(device.CreateCQ(16))
		mr := must(pd.Register(make([]byte, 64), verbs.LocalWrite|verbs.RemoteWrite))
		return must(pd.CreateQP(verbs.QPConfig{SendCQ: cq})), cq, mr
	}
	client, completions, source := open()
	server, _, target := open()
	defer client.PD().Device().Close()
	defer server.PD().Device().Close()

	if err := client.Connect(server.Endpoint(), nil); err != nil {
		panic(err)
	}
	if err := server.Connect(client.Endpoint(), nil); err != nil {
		panic(err)
	}

	n := copy(source.Bytes(), "hello")
	must(client.PostSend(verbs.Write(source.Slice(0, n), target.Remote(0)).WithID(7)))
	done := must(completions.Next(context.Background()))
	fmt.Printf("request %d, a %v, wrote %q\n", done.ID, done.Op, target.Bytes()[:n])
	// Output: request 7, a WRITE, wrote "hello"
}
