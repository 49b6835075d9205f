package stat

import (
	"net/netip"
	"testing"

	"github.com/softrdma/softrdma/internal/host/status"
)

func TestClusterText(t *testing.T) {
	at := func(seconds float64, sent uint64) status.Report {
		device := func(node, addr string, port status.Port) status.Device {
			return status.Device{
				PID: 7, Node: node, Name: "rxe0", Seconds: seconds, Link: "eth0", Addrs: []netip.Addr{netip.MustParseAddr(addr)}, MTU: 4096, Port: &port,
			}
		}
		busy := device("node1", "198.18.0.1", status.Port{Pauses: 3, Paused: 0.0125, Queued: 2000, Peak: 64000})
		busy.Up, busy.Counters = true, map[string]uint64{"packets-sent": 9, "bytes-sent": sent}
		busy.CMIDs, busy.CM = 1, status.CM{Sent: 4, Received: 2, Repeats: 2}
		busy.CQs = []status.CQ{{Owner: "rping[8]", Size: 63, Unread: 5, WorkQueues: 2}, {Owner: "rping[9]", Size: 1, Unread: 1, Overrun: true}}
		return status.Report{
			Devices: []status.Device{busy, device("node2", "198.18.0.2", status.Port{Cut: 12})},
			Clusters: []status.Cluster{{
				PID: 7, Name: "big", Seconds: seconds, Namespaces: true, Lossless: true, Rate: 1e9, Latency: 50e-6,
				Faults: []status.Fault{{Rule: "drop=2%", Target: "node2", Fired: 3}},
				Nodes:  []status.Node{{Name: "node1", Alive: true}, {Name: "node2", Alive: true, Partition: 1, Unplugged: []string{"rxe1"}}, {Name: "node3"}},
			}},
		}
	}
	report := at(62, 5e6)
	SetRates(&report, at(60, 2e6))
	const want = `cluster big: 3 nodes, for 1m2s
  process   7
  fabric    lossless, 1000 Mbit/s, latency 50µs
  fault     drop=2% on node2: fired 3

  NODE   DEVICE  ADDRESS     STATE              QPS  SENT/s  RECEIVED/s  QUEUE   PEAK     PAUSED  MARKED  DROPPED  CUT
  node1  rxe0    198.18.0.1  up                 0    1.5 MB  0 B         2.0 kB  64.0 kB  12.5ms  0       0        0
  node2  rxe0    198.18.0.2  DOWN, partition 1  0    0 B     0 B         0 B     0 B      0s      0       0        12
  node2  rxe1    -           UNPLUGGED          -    -       -           -       -        -       -       -        -
  node3  -       -           KILLED             -    -       -           -       -        -       -       -        -

node1/rxe0 at 198.18.0.1 on eth0: up, MTU 4096, for 1m2s
  sent      9 packets, 5.0 MB, 1.5 MB/s
  received  0 packets, 0 B, 0 B/s
  recovery  none
  dropped   none
  rdma_cm   1 IDs, 4 messages sent, 2 received, repeats 2

  CQ OF     STATE    ENTRIES  UNREAD  WORK QUEUES  EVENTS
  rping[9]  OVERRUN  1        1       0            0
  rping[8]  ok       63       5       2            0
`
	if got := Text(report); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
