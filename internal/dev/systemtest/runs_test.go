package systemtest

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

// runs has the kernel cut the TAP's runs into packets for rxe. UC never sends a packet
// again, so one packet that rxe refuses, as for the ICRC of another IPv4 ID, loses its message.
func (c couple) runs(t *testing.T) {
	frames := func() uint64 {
		text := try(os.ReadFile("/sys/class/net/" + os.Getenv("SOFTRDMA_TEST_TAP") + "/statistics/rx_packets"))(t)
		return try(strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64))(t)
	}
	const size = 100_003 // several runs at every MTU, and a short last packet
	for _, r := range []route{{256, 0}, {1024, 0}, {4096, 0}, {1024, 1}, {4096, 1}} {
		t.Run(r.String(), func(t *testing.T) {
			from, to := newEnd(t, c.engine, verbs.UC, r.family), newEnd(t, c.peer, verbs.UC, r.family)
			from.join(to, r.mtu, untilWrap)
			to.join(from, r.mtu, untilWrap)
			deliver := func(request verbs.SendRequest) {
				try(to.qp.PostRecv(verbs.Recv(to.mr.All())))(t)
				from.send(to, request)
				try(to.recvCQ.Next(patient(t)))(t)
			}
			deliver(verbs.Send(from.mr.Slice(0, 1))) // packets that wait for ARP go singly
			before := frames()
			deliver(verbs.Send(from.mr.Slice(0, size)))
			copy(to.want, from.want[:size])
			to.verify("receiver")
			deliver(verbs.Write(from.mr.Slice(1, 1+size), to.mr.Remote(0)).WithImm(1))
			copy(to.want, from.want[1:][:size])
			to.verify("target")
			if packets, used := try(from.qp.Counters())(t).PacketsSent, frames()-before; used > packets/3 {
				t.Errorf("%d packets took %d frames, so they did not go in runs", packets, used)
			}
		})
	}
}
