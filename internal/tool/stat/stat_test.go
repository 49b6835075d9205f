package stat

import (
	"net/netip"
	"testing"

	"github.com/softrdma/softrdma/internal/host/status"
)

func TestRatesAndText(t *testing.T) {
	addr := netip.MustParseAddr("127.0.0.1")
	at := func(seconds float64, sent uint64) status.Report {
		counts := status.Counts{
			Counters: map[string]uint64{"packets-sent": 9, "bytes-sent": sent, "retransmitted": 2},
			Drops:    map[string]uint64{"no-receive": 1},
		}
		return status.Report{Devices: []status.Device{{
			Name: "rxe0", PID: 7, Command: []string{"sh", "\x1b[2J"}, Seconds: seconds, Link: "lo", Addrs: []netip.Addr{addr}, MTU: 4096, Up: true, Counts: counts,
			QPs: []status.QP{
				{Number: 17, Owner: "rping[8]", Transport: "RC", State: "RTS", Peer: addr, PeerQP: 18, SendPSN: 0x1f00, Counts: counts},
				{Number: 19, Owner: "rping[9]", Transport: "UD", State: "ERR", Why: "its CQ overran"},
			},
		}}}
	}
	report := at(62, 5e6)
	SetRates(&report, at(60, 2e6))
	const want = `rxe0 at 127.0.0.1 on lo: up, MTU 4096, for 1m2s
  run       7: "sh \x1b[2J"
  sent      9 packets, 5.0 MB, 1.5 MB/s
  received  0 packets, 0 B, 0 B/s
  recovery  retransmitted 2
  dropped   no-receive 1

  QP        OWNER     TYPE  STATE  PEER                   SEND PSN  RECV PSN  SENT/s  RECEIVED/s  RESENT  DROPPED
  0x000013  rping[9]  UD    ERR    -                      0         0         0 B     0 B         0       none
  0x000011  rping[8]  RC    RTS    127.0.0.1 QP 0x000012  7936      0         1.5 MB  0 B         2       no-receive 1
  QP 0x000013 is in ERR: its CQ overran
`
	if got := Text(report); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
