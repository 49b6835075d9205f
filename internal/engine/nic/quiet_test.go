package nic

import (
	"testing"

	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// talkToItself has a second QP write to itself, which never touches the link.
func (b *bench) talkToItself() {
	b.Lock()
	defer b.Unlock()
	qp, err := b.Engine().AllocPD().CreateQP(roce.QPConfig{
		Transport: wire.RC, SendDepth: 1, SendSpans: 1, SendSink: nothing{}, RecvSink: nothing{}, Receives: nothing{},
	})
	b.ok(err)
	a := roce.QPAttr{Port: 1, Access: roce.RemoteWrite, Path: roce.Path{Dst: here}, MTU: 1024, DestQPN: qp.Number()}
	for _, a.State = range []roce.State{roce.StateInit, roce.StateRTR, roce.StateRTS} {
		b.ok(qp.Modify(a, cm.Mask(wire.RC, a.State)))
	}
	b.ok(qp.PostSend(&roce.SendRequest{Op: roce.RequestWrite}))
	b.SendNow()
}

func TestLocalTrafficDelaysOnlyThePeersFirstPacketAndOnlyBriefly(t *testing.T) {
	onBench(t, func(b *bench) {
		b.takeOver()
		b.talkToItself()
		b.request()
		b.Poll()
		b.sent("just after a look at the link", "")
		b.sleep(quietLookGap)
		b.Poll()
		b.sent("at the next look", "ACK")
		b.talkToItself()
		b.request()
		b.Poll()
		b.Poll() // the first has left its ACK to a reply
		b.sent("once the link is in use", "ACK")
	})
}
