package analyze_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
)

var diagnoses = []struct {
	name  string
	kinds string
	words string // in the first finding
	write func(s *script)
}{
	{"a link without jumbo frames", "no-response=1 timeout-retransmit=2", "only packets above 1,500 bytes go unanswered", func(s *script) {
		s.exchange(0, 1)
		s.retry(3, func() { s.a(wire.RCSendOnly, 2, size(4096)) })
	}},
	{"a peer that has gone", "no-response=1 timeout-retransmit=2", "last answered in frame 4", func(s *script) {
		s.exchange(0, 1)
		s.retry(3, func() { s.send(2, 3) })
	}},
	{"a sender that starts behind", "psn-mismatch=1", "starts 1,000 PSNs behind", func(s *script) {
		for pos := range 3 {
			s.send(pos)
			s.ack(999)
		}
	}},
	{"a sender that starts ahead", "psn-mismatch=1 sequence-nak=1 timeout-retransmit=2", "starts 70,000 PSNs ahead", func(s *script) {
		s.send(0)
		s.nak(-70000, wire.NakSequence)
		s.retry(3, func() { s.send(0) })
	}},
	{"starting PSNs that do not cross over", "psn-mismatch=1", "the connection manager agreed on", func(s *script) {
		s.req(1)
		s.rep(1)
		s.send(-500)
		s.b(wire.RCAck, -1, func(p *wire.Packet) { p.AETH.MSN = 0 })
	}},
	{"a late receive", "rnr-nak=4", "no buffer posted for 40.1 ms", func(s *script) {
		for range 4 {
			s.send(0)
			s.nak(0, wire.RNRNak(20))
			s.wait(10 * time.Millisecond)
		}
		s.exchange(0)
	}},
	{"a receive that never comes", "rnr-nak=5", "still stuck", func(s *script) {
		for range 5 {
			s.send(0)
			s.nak(0, wire.RNRNak(1))
		}
	}},
	{"a wrong key", "fatal-nak=1", "rkey 0xbad does not allow this on 64 bytes", func(s *script) {
		s.a(wire.RCReadRequest, 0, func(p *wire.Packet) { p.RETH = wire.RETH{RKey: 0xbad, Length: 64} })
		s.nak(0, wire.NakRemoteAccess)
	}},
	{"loss before the sniffer", "sequence-nak=1", "between 198.18.0.1 and the point of capture", func(s *script) {
		s.send(0, 2, 3)
		s.nak(1, wire.NakSequence)
		s.send(1, 2, 3)
		s.ack(3)
	}},
	{"a resend that a new request overtakes", "sequence-nak=1", "missed PSN +0", func(s *script) {
		s.send(0, 1, 2)
		s.nak(0, wire.NakSequence)
		s.send(0, 1)
		s.wait(time.Millisecond)
		s.send(3, 2)
		s.ack(3)
	}},
	{"an ACK lost after the sniffer", "timeout-retransmit=1", "the capture holds the answer", func(s *script) {
		s.exchange(0)
		s.wait(timeout)
		s.exchange(0)
	}},
	{"a resend that is lost too, with a short timeout", "sequence-nak=1 timeout-retransmit=1", "timed out after 1.02 ms", func(s *script) {
		s.send(0, 1)
		s.nak(0, wire.NakSequence)
		s.send(0, 1)
		s.wait(time.Millisecond)
		s.send(0, 1)
		s.ack(1)
	}},
	{"a READ counted as one PSN", "psn-reuse=1", "3,000 bytes need 3, but the sender counted 1", func(s *script) {
		s.a(wire.RCReadRequest, 0, length(3000))
		s.b(wire.RCReadResponseFirst, 0, size(1024))
		s.b(wire.RCReadResponseMiddle, 1, size(1024))
		s.b(wire.RCReadResponseLast, 2, size(952))
		s.send(1, 2, 3)
	}},
	{"a NAT", "no-response=1 rewritten-headers=3 timeout-retransmit=2", "ICRCs are wrong", func(s *script) {
		s.retry(3, func() { s.a(wire.RCSendOnly, 0).packet[21]++ })
	}},
	{"a mirror that edits payloads", "rewritten-headers=5", "yet the receiver accepts them", func(s *script) {
		for pos := range 5 {
			s.a(wire.RCSendOnly, pos, size(8)).packet[42]++
			s.ack(pos)
		}
	}},
	{"a sender with a wrong ICRC", "bad-icrc=6 no-response=1 timeout-retransmit=5", "ICRCs are wrong", func(s *script) {
		s.retry(6, func() { s.a(wire.RCSendOnly, 0, size(8)).packet[48]++ })
	}},
	{"an ICRC of zero", "bad-icrc=1 one-way=1", "is zero", func(s *script) { clear(s.a(wire.RCSendOnly, 0).packet[40:]) }},
	{"an ICRC in the wrong order", "bad-icrc=1 one-way=1", "byte order", func(s *script) { slices.Reverse(s.a(wire.RCSendOnly, 0).packet[40:]) }},
	{"a sender without DF", "no-df=1", "without the IPv4 DF flag", func(s *script) {
		s.a(wire.RCSendOnly, 0, func(p *wire.Packet) { p.MayFragment = true })
		s.ack(0)
	}},
	{"a sender without DF, as a UDP link has assumed it", "no-df=2 no-response=1 timeout-retransmit=2", "leaves the DF flag clear", func(s *script) {
		s.retry(2, func() {
			f := s.a(wire.RCSendOnly, 0, func(p *wire.Packet) { p.MayFragment, p.ID = true, 0x1234 })
			f.packet[4], f.packet[5], f.packet[6], f.comment = 0, 0, 0x40, "refused: bad-icrc"
		})
		s.a(wire.RCSendOnly, 0)
	}},
	{"answers for the source port", "no-response=1 timeout-retransmit=2 wrong-port=3", "sends its answers to UDP port 49152", func(s *script) {
		s.retry(3, func() {
			s.send(0)
			copy(s.b(wire.RCAck, 0).packet[20:], []byte{0x12, 0xb7, 0xc0, 0x00})
		})
	}},
	{"a freeze in a message", "stall=1", "in the middle of a message", func(s *script) {
		s.exchange(0, 1, 2)
		s.a(wire.RCSendFirst, 3, size(1024))
		s.wait(timeout)
		s.a(wire.RCSendLast, 4, size(8))
		s.ack(4)
	}},
	{"a freeze until the end", "stall=1", "the capture ends first", func(s *script) {
		s.exchange(0, 1, 2)
		s.send(3, 4, 5)
		s.wait(timeout)
		s.a(wire.UDSendOnly, 0)
	}},
	{"files joined in the wrong order", "time-order=1", "name them separately", func(s *script) {
		s.a(wire.UDSendOnly, 0)
		s.wait(-time.Minute)
		s.a(wire.UDSendOnly, 0)
	}},
	{"a damaged QP number", "bad-icrc=1 sequence-nak=1", "missed PSN +1", func(s *script) {
		s.exchange(0)
		s.a(wire.RCSendOnly, 1).packet[34]++
		s.send(2)
		s.nak(1, wire.NakSequence)
		s.exchange(1, 2)
	}},
	{"a damaged ACK", "bad-icrc=1 timeout-retransmit=1", "the answer in frame 4 was damaged", func(s *script) {
		s.exchange(0)
		s.send(1)
		s.b(wire.RCAck, 1).packet[43]++
		s.wait(timeout)
		s.exchange(1)
	}},
	{"a request that nobody answers", "no-response=1", "for tcp/7174 3 times", func(s *script) {
		s.retry(3, func() { s.req(1) })
	}},
	{"a request answered the second time", "cm-retry=1", "had to ask", func(s *script) {
		s.retry(2, func() { s.req(1) })
		s.rep(1)
	}},
	{"a REP lost after the sniffer", "cm-retry=1", "the capture holds an answer", func(s *script) {
		s.retry(3, func() { s.req(1); s.rep(1) })
	}},
	{"a lost RTU", "cm-retry=2", "had to accept the connection", func(s *script) {
		s.req(1)
		s.retry(3, func() { s.rep(1) })
	}},
	{"a drop with its comment", "injected-fault=1 timeout-retransmit=1", "a fault rule dropped", func(s *script) {
		s.a(wire.RCSendOnly, 0, size(8)).comment = "fault: drop (drop,nth=1)"
		s.wait(timeout)
		s.exchange(0)
	}},
	{"a message's end dropped, with its comment", "injected-fault=1 timeout-retransmit=1", "dropped the last packet", func(s *script) {
		s.a(wire.RCSendFirst, 0, size(1024))
		s.a(wire.RCSendLast, 1, size(8)).comment = "fault: drop (drop,nth=2)"
		s.wait(timeout)
		s.a(wire.RCSendFirst, 0, size(1024))
		s.a(wire.RCSendLast, 1, size(8))
		s.b(wire.RCAck, 1)
	}},
	{"a dropped ACK with its comment", "injected-fault=1 timeout-retransmit=1", "as the comment on frame 2 says", func(s *script) {
		s.send(0)
		s.b(wire.RCAck, 0).comment = "fault: drop (drop,op=ack)"
		s.wait(timeout)
		s.exchange(0)
	}},
	{"a QP connected to itself", "timeout-retransmit=1", "timed out", func(s *script) {
		s.retry(2, func() { s.packet(hostA, hostA, qpA, wire.RCSendOnly, 0) })
		s.packet(hostA, hostA, qpA, wire.RCAck, 0)
	}},
	{"a full queue, and a sender that waits", "injected-fault=1 sequence-nak=1", "a full queue in softrdma's switch dropped it", func(s *script) {
		s.exchange(0, 1, 2, 3)
		s.a(wire.RCSendFirst, 4, size(256)).comment = "fault: drop (queue full)"
		s.wait(timeout)
		s.a(wire.RCSendLast, 5, size(8))
		s.nak(4, wire.NakSequence)
		s.a(wire.RCSendFirst, 4, size(256))
		s.a(wire.RCSendLast, 5, size(8))
		s.ack(5)
	}},
	{"a refusal with its comment", "no-response=1 refused=3 timeout-retransmit=2", "refused packets as no-qp", func(s *script) {
		s.retry(3, func() { s.a(wire.RCSendOnly, 0).comment = "refused: no-qp" })
	}},
	{"an ICMP error", "icmp-error=1 no-response=1 timeout-retransmit=2", "carries only 1,400 bytes", func(s *script) {
		sent := *s.a(wire.RCSendOnly, 0, size(2048))
		header := slices.Clone(sent.packet[:20])
		header[9] = 1
		s.Record(sent.at, wire.Inbound, slices.Concat(header, []byte{3, 4, 0, 0, 0, 0, 1400 >> 8, 1400 & 0xff}, sent.packet[:28]), "")
		s.wait(timeout)
		s.retry(2, func() { s.a(wire.RCSendOnly, 0, size(2048)) })
	}},
	{"ECN marks", "congestion=1", "(ECN)", func(s *script) {
		wire.MarkCongested(s.a(wire.RCSendOnly, 0).packet)
		s.ack(0)
	}},
	{"what the sniffer lost", "capture-loss=3", "the sniffer lost them", func(s *script) {
		s.exchange(0, 4)
	}},
	{"a gap in UC", "uc-gap=2", "the network or the sniffer", func(s *script) {
		s.a(wire.UCSendOnly, 0)
		s.a(wire.UCSendOnly, 3)
	}},
	{"a message with no retries", "unacknowledged=1", "retry count is 0", func(s *script) {
		s.exchange(0)
		s.send(1)
		s.wait(2 * time.Second)
		s.a(wire.UDSendOnly, 0)
	}},
}

func TestDiagnoses(t *testing.T) {
	for _, test := range diagnoses {
		t.Run(test.name, func(t *testing.T) {
			var s script
			test.write(&s)
			report := s.analyze(t)
			if got := kinds(report); got != test.kinds {
				t.Fatalf("found %q, want %q", got, test.kinds)
			}
			if f := report.Findings[0]; !strings.Contains(f.Message+f.Cause, test.words) {
				t.Errorf("want %q in:\n%s\n%s", test.words, f.Message, f.Cause)
			}
			if len(report.Connections) > 1 {
				t.Errorf("%d connections", len(report.Connections))
			}
		})
	}
}

func TestCostAndFigures(t *testing.T) {
	var s script
	s.exchange(0)
	s.send(1, 2)
	s.wait(timeout)
	s.send(1, 2)
	s.ack(2)
	report := s.analyze(t)
	const step = analyze.Seconds(10 * time.Microsecond)
	stalled := analyze.Seconds(timeout) + 4*step
	if f := report.Findings[0]; f.Cost != stalled || !slices.Equal(f.Frames, []int64{3, 5}) {
		t.Errorf("%+v, want a cost of %v in frames 3 and 5", f, stalled)
	}
	got := report.Connections[0].AToB
	want := analyze.Direction{
		FirstPSN: got.FirstPSN, Messages: 3, Packets: 5, Resent: 2, Bytes: 24,
		RTT: analyze.RTT{Samples: 1, Min: step, Mean: step, Max: step}, Stalls: analyze.Stalls{Count: 1, Total: stalled, Longest: stalled},
	}
	if got.Latency, got.DSCP, got.VLANPriority = nil, nil, nil; !reflect.DeepEqual(got, want) || *got.FirstPSN != uint32(firstPSN) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestCostOfATimeoutForAcknowledgedPackets(t *testing.T) {
	var s script
	for range 2 {
		for pos := range 100 {
			s.send(pos)
		}
		s.ack(99)
		s.wait(timeout)
	}
	if f := s.analyze(t).Findings[0]; time.Duration(f.Cost) < timeout {
		t.Errorf("%+v", f)
	}
}

func TestStallsDoNotOverlap(t *testing.T) {
	var s script
	s.send(0, 1, 2, 3, 4)
	for _, pos := range []int{1, 2, 3} {
		s.nak(pos, wire.NakSequence)
		for again := pos; again <= 4; again++ {
			s.send(again)
		}
		s.wait(time.Millisecond)
	}
	s.ack(4)
	report := s.analyze(t)
	if c := report.Connections[0]; c.AToB.Stalls.Total > c.Duration || report.Findings[0].Cost != c.AToB.Stalls.Total {
		t.Errorf("%+v and a cost of %v in %v", c.AToB.Stalls, report.Findings[0].Cost, c.Duration)
	}
}

func TestQPNumbersUsedAgain(t *testing.T) {
	var s script
	for id := range uint32(2) {
		s.req(id)
		s.rep(id)
		s.exchange(0, 1)
		s.wait(timeout)
	}
	s.exchange(5_000_000, 5_000_001) // and once more without the CM
	if report := s.analyze(t); len(report.Connections) != 3 || kinds(report) != "" {
		t.Errorf("%d connections, and %q", len(report.Connections), kinds(report))
	}
}

func TestPairingLongAfterTheFirstRequest(t *testing.T) {
	var s script
	s.packet(hostB, hostA, qpA, wire.RCSendOnly, 90_000)
	for pos := range 5000 {
		s.send(pos)
	}
	s.ack(4999)
	s.a(wire.RCAck, 90_000)
	if report := s.analyze(t); len(report.Connections) != 1 || kinds(report) != "" || report.Connections[0].Packets != 5003 {
		t.Errorf("%+v, and %q", report.Connections, kinds(report))
	}
}

// Thousands of packets wait for the second stage, and a file can give each a comment of 64 KiB.
func TestLongCommentsAreNotKept(t *testing.T) {
	var s script
	s.a(wire.RCSendOnly, 0).comment = strings.Repeat("x", 1000)
	var kept string
	must(analyze.New(analyze.Options{OnPacket: func(l *analyze.Line) { kept = l.Comment }}).Run(t.Context(), bytes.NewReader(s.file())))
	if len(kept) > 256 || !strings.HasSuffix(analyze.Printable(kept), "x…") {
		t.Errorf("kept %d bytes", len(kept))
	}
}

func TestLimitOnHosts(t *testing.T) {
	var s script
	for i := range 1<<15 + 7 {
		s.packet(netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}), hostB, 2, wire.UDSendOnly, 0)
	}
	if got := kinds(s.analyze(t)); got != "limit=7" {
		t.Error(got)
	}
}

// What each capture of rxe holds follows from the drops and the counters in the text beside it.
func TestCapturesOfRxe(t *testing.T) {
	for name, want := range map[string]string{
		"cm-reject": "0 cm-reject=1", "cm-rping": "1 ", "cm-sidr": "0 ", "rc-ack-lost": "1 timeout-retransmit=1",
		"rc-compare-swap": "1 ", "rc-mtu-mismatch": "1 fatal-nak=1", "rc-no-response": "1 no-response=1 timeout-retransmit=54",
		"rc-read-loss": "1 read-retry=2", "rc-rnr": "1 rnr-nak=6 sequence-nak=5", "rc-send-ipv6": "1 ", "rc-send": "1 ",
		"rc-write-loss": "1 sequence-nak=1", "srq-4qp": "4 ", "uc-send": "1 ", "ud-multicast": "0 ",
	} {
		report := analyzeFile(t, rxeCapture(name))
		if got := fmt.Sprint(len(report.Connections), " ", kinds(report)); got != want || report.ICRC.Valid != report.Packets.Total {
			t.Errorf("%s: %q with %+v, want %q", name, got, report.ICRC, want)
		}
	}
}

func TestFormat1StillOpens(t *testing.T) {
	report := analyzeFile(t, must(os.ReadFile("../../../wire/capture/testdata/format-1.pcapng")))
	if got, want := kinds(report), "injected-fault=1 refused=1 timeout-retransmit=1"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
}

func rxeCapture(name string) []byte {
	return must(os.ReadFile("../../../wire/testdata/rxe/" + name + ".pcap"))
}
