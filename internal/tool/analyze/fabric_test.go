package analyze_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func dscp(value uint8) edit { return func(p *wire.Packet) { p.TrafficClass = value << 2 } }

// ethernet gives the tape as Ethernet frames. What is no IP packet is the body of a MAC control frame.
func (t tape) ethernet() []byte {
	var file bytes.Buffer
	w := capture.NewRewriter(&file, "test")
	for _, f := range t {
		header := []byte{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0xaa, 1, 0x08, 0x00}
		if f.packet[0]>>4 != 4 {
			header[12], header[13] = 0x88, 0x08
		}
		w.Write("", &capture.Record{Time: f.at, LinkType: 1, Data: slices.Concat(header, f.packet), Length: len(header) + len(f.packet)})
	}
	_ = w.Flush()
	return file.Bytes()
}

// pause sends so many pause frames, 300 µs apart. A priority of 8 stands for 802.3x.
func (s *script) pause(priority int, quanta uint16, frames int) {
	body := make([]byte, 20)
	if body[1] = 1; priority == 8 {
		binary.BigEndian.PutUint16(body[2:], quanta)
	} else {
		body[0], body[3] = 1, 1<<priority
		binary.BigEndian.PutUint16(body[4+2*priority:], quanta)
	}
	for range frames {
		s.Record(time.Unix(1e9, int64(s.now)), wire.Inbound, body, "")
		s.wait(300 * time.Microsecond)
	}
}

func TestPauses(t *testing.T) {
	for _, test := range []struct {
		name, kinds string
		cost        time.Duration
		words       string
		during      func(s *script) // between a request on priority 3 and its ACK
	}{
		{"a storm", "congestion=100", 30 * time.Millisecond, "02:00:00:00:aa:01 paused priority 3 for 30 ms in all, and held up connection 1 for 30 ms", func(s *script) { s.pause(3, 65535, 100) }},
		{"the whole link", "congestion=100", 30 * time.Millisecond, "802.3x", func(s *script) { s.pause(8, 65535, 100) }},
		{"a resume ends it", "congestion=1", 300 * time.Microsecond, "are filling", func(s *script) { s.pause(3, 65535, 1); s.pause(3, 0, 5) }},
		{"resumes alone", "", 0, "", func(s *script) { s.pause(3, 0, 5) }},
		{"another priority", "", 0, "", func(s *script) { s.pause(0, 65535, 5) }},
		{"another priority during a stall", "stall=1", 30 * time.Millisecond, "paused priority 5 meanwhile", func(s *script) { s.pause(5, 65535, 100) }},
		{"no pause", "stall=1", 30 * time.Millisecond, "nothing was lost", func(s *script) { s.wait(30 * time.Millisecond) }},
		{"a timeout in a storm", "congestion=200 timeout-retransmit=1", 60 * time.Millisecond, "paused priority 3", func(s *script) {
			s.pause(3, 65535, 200)
			s.a(wire.RCSendOnly, 10, dscp(26))
		}},
	} {
		var s script
		for pos := range 20 {
			if s.a(wire.RCSendOnly, pos, dscp(26)); pos == 10 {
				test.during(&s)
			}
			s.b(wire.RCAck, pos, dscp(26))
		}
		report := analyzeFile(t, s.ethernet())
		if got := kinds(report); got != test.kinds {
			t.Errorf("%s: %q, want %q", test.name, got, test.kinds)
		} else if got != "" {
			var text string
			for _, f := range report.Findings {
				text += f.Message + f.Cause
			}
			if f := report.Findings[0]; !strings.Contains(text, test.words) || (time.Duration(f.Cost)-test.cost).Abs() > test.cost/20 {
				t.Errorf("%s: %+v", test.name, report.Findings)
			}
		}
	}
}

// crowd writes 20 rounds on each of 8 connections. The last connection's are written by odd.
func crowd(odd func(s *script, first int)) *script {
	var s script
	var tapes []tape
	for i := range 8 {
		s = script{}
		if first := 100_000 * i; i == 7 {
			odd(&s, first)
		} else {
			s.rounds(i, first, 0)
		}
		tapes = append(tapes, s.tape)
	}
	return &script{tape: merge(tapes...)}
}

func (s *script) rounds(i, first int, wait time.Duration, edits ...edit) {
	for pos := range 20 {
		s.request(i, first+pos, edits...)
		s.wait(wait)
		s.answer(i, first+pos, wire.Ack)
	}
}

func TestTheOddConnection(t *testing.T) {
	for _, test := range []struct {
		name, kinds string
		odd         func(s *script, first int)
	}{
		{"equal", "", func(s *script, first int) { s.rounds(7, first, 0) }},
		{"slow", "slow-connection=1", func(s *script, first int) { s.rounds(7, first, time.Millisecond) }},
		{"another DSCP", "mixed-priority=1", func(s *script, first int) { s.rounds(7, first, 0, dscp(8)) }},
		{"larger messages", "", func(s *script, first int) { s.rounds(7, first, time.Millisecond, size(4096)) }},
		{"a later job", "", func(s *script, first int) { s.wait(time.Second); s.rounds(7, first, time.Millisecond, dscp(8)) }},
		{"a deep queue", "", func(s *script, first int) {
			for pos := range 200 {
				s.request(7, first+pos).at = time.Unix(1e9, 0)
			}
			s.now = 10 * time.Microsecond
			for pos := range 200 {
				s.answer(7, first+pos, wire.Ack)
			}
		}},
	} {
		report := crowd(test.odd).analyze(t)
		if kinds(report) != test.kinds || test.kinds != "" && report.Findings[0].Connection != 8 {
			t.Errorf("%s: %+v", test.name, report.Findings)
		}
	}
}

func TestLatencyAndMarks(t *testing.T) {
	var s script
	for i := range 100 {
		s.a(wire.RCWriteFirst, 3*i, size(1024), dscp(26))
		wire.MarkCongested(s.a(wire.RCWriteLast, 3*i+1, size(8), dscp(26)).packet)
		s.wait(time.Duration(i+1)*100*time.Microsecond - 20*time.Microsecond)
		s.ack(3*i + 1)
		s.a(wire.RCReadRequest, 3*i+2, length(8), dscp(26))
		s.b(wire.RCReadResponseOnly, 3*i+2, size(8))
	}
	s.b(wire.CNP, 0, dscp(48))
	c := s.analyze(t).Connections[0]
	if d := c.AToB; !slices.Equal(d.DSCP, []int{26}) || !slices.Equal(c.BToA.DSCP, []int{0}) || d.Marked != 100 || d.CNPs != 1 {
		t.Errorf("%+v", c)
	}
	write, read := c.AToB.Latency[0], c.AToB.Latency[1]
	for got, want := range map[analyze.Seconds]time.Duration{write.Min: 100, write.P50: 5000, write.P90: 9000, write.P99: 9900, read.P99: 10} {
		if want *= time.Microsecond; (time.Duration(got) - want).Abs() > want/30 {
			t.Errorf("%v, want %v in %+v", got, want, c.AToB.Latency)
		}
	}
}

func TestUpperProtocols(t *testing.T) {
	nvme := []byte{0, 0, 1, 0, 128, 0, 127, 0}
	for _, test := range []struct {
		port    uint16
		private []byte
		want    analyze.Protocol
	}{
		{4420, nvme, analyze.NVMeOF}, {9999, nvme, analyze.NVMeOF}, {20049, nil, analyze.NFS}, {9999, []byte{0xf6, 0xab, 0x0e, 0x18, 1}, analyze.NFS},
		{3260, nil, analyze.ISER}, {445, nil, analyze.SMBDirect}, {5445, nil, analyze.SMBDirect}, {7174, nil, ""},
	} {
		var s script
		addressing := wire.CMAddressing{Src: netip.AddrPortFrom(hostA, 1), Dst: hostB}
		s.cm(hostA, hostB, wire.CMReq, wire.CMMessage{LocalID: 1, Service: wire.PortSpaceTCP.Service(test.port), QPN: qpA, Private: append(addressing.Append(nil), test.private...)})
		s.rep(1)
		if got := s.analyze(t).Connections[0].Protocol; got != test.want {
			t.Errorf("port %d: %q, want %q", test.port, got, test.want)
		}
	}
}

// testdata/nvme.txt says what the host did.
func TestNVMeOfLinux(t *testing.T) {
	host, target := must(os.ReadFile("testdata/nvme-host.pcap.gz")), must(os.ReadFile("testdata/nvme-target.pcap.gz"))
	for _, report := range []*analyze.Report{analyzeFile(t, host), analyzeAll(t, input("host", host), input("target", target))} {
		got := map[string][2]int64{}
		for _, c := range report.Connections[1].NVMe.ByCommand {
			got[c.Command] = [2]int64{c.Samples, c.Failed}
		}
		if got["Read"] != [2]int64{10, 1} || got["Write"] != [2]int64{7, 0} || got["Flush"] != [2]int64{1, 0} || *report.Connections[1].NVMe.Queue != 1 {
			t.Errorf("%v", got)
		}
		var failures []string
		for _, f := range report.Findings {
			if _, status, _ := strings.Cut(f.Message, "with status "); f.Kind == analyze.NVMeError {
				failures = append(failures, status)
			}
		}
		want := []string{"0x1 (invalid opcode)", "0x182 (invalid Connect parameters, such as an unknown subsystem)", "0x81 (capacity exceeded)"}
		if slices.Sort(failures); !slices.Equal(failures, want) {
			t.Errorf("%q", failures)
		}
	}
}

func TestNVMeWithoutItsCMExchange(t *testing.T) {
	var s script
	for pos := range 2 {
		s.a(wire.RCSendOnly, pos, size(64), func(p *wire.Packet) {
			p.Payload[0], p.Payload[1], p.Payload[2], p.Payload[39] = 2, 0x40, byte(pos), 0x40
		})
		s.ack(pos)
	}
	s.b(wire.RCSendOnly, 70, size(16), func(p *wire.Packet) { p.Payload[10] = 3 })
	s.a(wire.RCAck, 70)
	s.wait(2 * time.Second)
	s.a(wire.UDSendOnly, 0)
	report := s.analyze(t)
	if n := report.Connections[0].NVMe; n == nil || n.Completed != 1 || n.Outstanding != 1 || !strings.Contains(report.Findings[0].Message, "not completed the NVMe command Read (ID 0x1)") {
		t.Errorf("%+v and %+v", n, report.Findings)
	}
}

func TestCompare(t *testing.T) {
	profile := func(mtu int, edits ...edit) *analyze.Report {
		var s script
		s.cm(hostA, hostB, wire.CMReq, wire.CMMessage{LocalID: 1, QPN: qpA, MTU: 3, Retry: uint8(mtu / 1024)})
		s.rep(1)
		s.a(wire.RCSendFirst, 0, append(edits, size(mtu))...)
		return must(analyze.New(analyze.Options{Profile: true}).Run(t.Context(), bytes.NewReader(s.file())))
	}
	bad := profile(4096, dscp(26), func(p *wire.Packet) { p.MigReq = true })
	bad.Compare(profile(1024))
	var got []string
	for _, d := range bad.Differences {
		got = append(got, d.Trait+" "+d.Good+">"+d.Here+map[bool]string{true: " harmless"}[d.Harmless])
	}
	if want := []string{"CM retry count 1>4", "DSCP 0>26", "path MTU 1024>4096", "MigReq bit clear>set harmless"}; !slices.Equal(got, want) {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestHalfOfTheConnectionsAreNoOutliers(t *testing.T) {
	var tapes []tape
	for i := range 8 {
		var s script
		s.rounds(i, 100_000*i, time.Duration(i%2)*time.Millisecond)
		tapes = append(tapes, s.tape)
	}
	if got := kinds(merge(tapes...).analyze(t)); got != "" {
		t.Errorf("found %q", got)
	}
}

func TestAShortStallOfSoftrdmaItselfIsANote(t *testing.T) {
	stalled := func(silence time.Duration, comment string) tape {
		var s script
		s.exchange(0, 1, 2, 3, 4)
		s.a(wire.RCSendOnly, 5).comment = comment
		s.wait(silence)
		s.ack(5)
		return s.tape
	}
	const short = 40 * time.Millisecond
	for _, test := range []struct {
		name string
		file []byte
		want analyze.Severity
	}{
		{"softrdma's capture", stalled(short, "").file(), analyze.Note},
		{"a sniffer's capture", stalled(short, "").ethernet(), analyze.Warning},
		{"a long stall", stalled(2*time.Second, "").file(), analyze.Warning},
		{"under a fault rule", stalled(short, "fault: delay (delay=40ms)").file(), analyze.Warning},
		{"in virtual time", stalled(short, "").clock(-1e9*time.Second, 0).file(), analyze.Warning},
	} {
		findings := analyzeFile(t, test.file).Findings
		if !slices.ContainsFunc(findings, func(f analyze.Finding) bool { return f.Kind == analyze.Stall && f.Severity == test.want }) {
			t.Errorf("%s: want a stall as a %s in %+v", test.name, test.want, findings)
		}
	}
}

func TestAPauseHoldsUpNoConnectionThatKeepsItsPace(t *testing.T) {
	var flowing, storm script
	for pos := range 100 {
		flowing.a(wire.RCSendOnly, pos, dscp(26))
		flowing.wait(100 * time.Microsecond)
		flowing.b(wire.RCAck, pos, dscp(26))
	}
	storm.pause(3, 65535, 30)
	if report := analyzeFile(t, merge(flowing.tape, storm.tape).ethernet()); len(report.Pauses[0].Held) > 0 {
		t.Errorf("held up %+v", report.Pauses[0].Held)
	}
}

func TestCompareSeesAnMTUInMessagesOfOnePacket(t *testing.T) {
	var good script
	good.a(wire.RCSendFirst, 0, size(1024))
	good.a(wire.RCSendLast, 1, size(1024))
	good.ack(1)
	profiled := func(s *script) *analyze.Report {
		return must(analyze.New(analyze.Options{Profile: true}).Run(t.Context(), bytes.NewReader(s.file())))
	}
	for payload, want := range map[int]string{1000: "", 2048: "2048 or more"} {
		var failing script
		failing.a(wire.RCSendOnly, 0, size(payload))
		report, got := profiled(&failing), ""
		report.Compare(profiled(&good))
		for _, d := range report.Differences {
			got += d.Here
		}
		if got != want {
			t.Errorf("with %d bytes: %+v", payload, report.Differences)
		}
	}
}
