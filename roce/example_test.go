package roce_test

import (
	"fmt"
	"log"
	"math/rand/v2"
	"net/netip"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// oneMessage is a memory, a source of one receive and a sink, as small as they can be.
type oneMessage struct {
	buf     [roce.GRHLen + 5]byte
	receive []roce.Span
}

func (m *oneMessage) Read([]roce.Segment) int { return 0 }

func (m *oneMessage) Write(segments []roce.Segment) int {
	for _, s := range segments {
		copy(m.buf[s.Addr:], s.Data)
	}
	return len(segments)
}

func (m *oneMessage) Len() int { return len(m.receive) }

func (m *oneMessage) Take(r *roce.RecvRequest) bool {
	*r, m.receive = roce.RecvRequest{Spans: m.receive}, nil
	return r.Spans != nil
}

func (m *oneMessage) Push(c *roce.Completion) bool {
	fmt.Printf("%v: %q\n", c.Status, m.buf[roce.GRHLen:c.Len])
	return true
}

func (m *oneMessage) Publish() {}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A UD QP sends a datagram to itself, through a caller that plays the network.
func Example() {
	self := netip.MustParseAddr("198.18.0.1")
	device, err := roce.NewDevice(roce.Config{Link: wire.LinkInfo{Addrs: []netip.Addr{self}, MTU: 1500}, Random: rand.Uint64})
	check(err)
	pd, m := device.AllocPD(), new(oneMessage)
	mr, err := pd.Register(roce.Region{Memory: m, Length: uint64(len(m.buf)), Access: roce.LocalWrite})
	check(err)
	m.receive = []roce.Span{{Length: uint32(len(m.buf)), Key: mr.Key()}}

	qp, err := pd.CreateQP(roce.QPConfig{Transport: wire.UD, SendDepth: 1, MaxInline: 5, SendSink: m, RecvSink: m, Receives: m})
	check(err)
	check(qp.Modify(roce.QPAttr{State: roce.StateInit, Port: 1, QKey: 7}, roce.AttrState|roce.AttrPort|roce.AttrPKeyIndex|roce.AttrQKey))
	check(qp.Modify(roce.QPAttr{State: roce.StateRTR}, roce.AttrState))
	check(qp.Modify(roce.QPAttr{State: roce.StateRTS}, roce.AttrState|roce.AttrSendPSN))
	ah, err := pd.CreateAH(roce.Path{Dst: self})
	check(err)
	check(qp.PostSend(&roce.SendRequest{Op: roce.RequestSend, Flags: roce.Inline, Data: []byte("hello"), AH: ah, DestQPN: qp.Number(), QKey: 7}))

	for _, packet := range device.Transmit(0) {
		device.Receive(0, packet, roce.Intact)
	}
	device.Commit()
	// Output: success: "hello"
}
