package analyze_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/wire"
)

func input(name string, file []byte) lineup.Input {
	return lineup.Input{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(file)), nil }}
}

func analyzeAll(t *testing.T, inputs ...lineup.Input) *analyze.Report {
	t.Helper()
	return must(analyze.New(analyze.Options{}).Read(t.Context(), must(lineup.Survey(t.Context(), inputs))))
}

// clock returns the tape as a sniffer would have it whose clock is ahead, and gains so many parts in a million.
func (t tape) clock(ahead time.Duration, drift float64) tape {
	t = slices.Clone(t)
	for i := len(t) - 1; i >= 0; i-- {
		t[i].at = t[i].at.Add(ahead + time.Duration(drift*float64(t[i].at.Sub(t[0].at))/1e6))
	}
	return t
}

// rotate cuts a tape into files.
func (t tape) rotate(name string, parts int) (inputs []lineup.Input) {
	for part := range slices.Chunk(t, len(t)/parts+1) {
		inputs = append(inputs, input(fmt.Sprint(name, len(inputs)), part.file()))
	}
	return inputs
}

func merge(tapes ...tape) tape {
	all := slices.Concat(tapes...)
	for i := range all {
		all[i].dir = wire.Inbound // as in a pcap file, which has no direction
	}
	slices.SortStableFunc(all, func(x, y frame) int { return x.at.Compare(y.at) })
	return all
}

// A line is A, a switch and B, with a sniffer at each and 100 µs between them.
type line struct {
	script
	taps [3]tape
	// onHop may change a packet as it reaches a tap, and delay it. It reports whether the packet arrives.
	onHop func(f *frame, tap int) bool
}

// carry takes the script's last packet along the line, as far as so many taps.
func (l *line) carry(taps int) {
	f := l.tape[len(l.tape)-1]
	for i := range taps {
		tap := i
		if wire.Destination(f.packet) == hostA {
			tap = 2 - i
		}
		if f.packet = slices.Clone(f.packet); i > 0 {
			if f.at = f.at.Add(100 * time.Microsecond); l.onHop != nil && !l.onHop(&f, tap) {
				break
			}
		}
		l.taps[tap] = append(l.taps[tap], f)
	}
	l.now = f.at.Sub(time.Unix(1e9, 0)) + 10*time.Microsecond
}

func (l *line) exchanges(from, to int) {
	for pos := from; pos < to; pos++ {
		l.send(pos)
		l.carry(3)
		l.ack(pos)
		l.carry(3)
	}
}

// twoLosses loses request 10 on its first hop, and the ACK of request 30 on its second.
func twoLosses() *line {
	l := new(line)
	l.exchanges(0, 10)
	l.send(10)
	l.carry(1)
	l.send(11)
	l.carry(3)
	l.nak(10, wire.NakSequence)
	l.carry(3)
	l.exchanges(10, 30)
	l.send(30)
	l.carry(3)
	l.ack(30)
	l.carry(1)
	l.wait(timeout)
	l.exchanges(30, 50)
	return l
}

func (l *line) analyze(t *testing.T) *analyze.Report {
	return analyzeAll(t, input("b", l.taps[2].clock(-time.Hour, 0).file()), input("a", l.taps[0].file()), input("switch", l.taps[1].clock(300*time.Millisecond, 0).file()))
}

func places(r *analyze.Report) string {
	var words []string
	for _, f := range r.Findings {
		words = append(words, fmt.Sprintf("%s=%d:%s>%s%s", f.Kind, f.Count, f.LostAfter, f.LostBefore, strings.Join(f.Between, ">")))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func TestWhereAPacketWasLost(t *testing.T) {
	report := twoLosses().analyze(t)
	if got, want := places(report), "sequence-nak=1:a>switch timeout-retransmit=1:b>switch"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
	if got, want := report.Findings[1].Places, []analyze.FramePlace{{File: "a", Frame: 21}, {File: "b", Frame: 22}}; !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
	for _, h := range report.Hops {
		if (time.Duration(h.Delay.P50) - 100*time.Microsecond).Abs() > 4*time.Microsecond {
			t.Errorf("%+v", h)
		}
	}
}

func TestWhatBefellAPacketOnAHop(t *testing.T) {
	for want, change := range map[string]func(f *frame){
		"congestion=1:>switch>b":              func(f *frame) { wire.MarkCongested(f.packet) },
		"rewritten-headers=1:>switch>b":       func(f *frame) { f.packet[1] = 26 << 2 },
		"delay=1:>switch>b":                   func(f *frame) { f.at = f.at.Add(5 * time.Millisecond) },
		"delay=1:>switch>b stall=1:>switch>b": func(f *frame) { f.at = f.at.Add(40 * time.Millisecond) },
		"bad-icrc=1:>switch>b":                func(f *frame) { f.packet[44]++ },
	} {
		l := new(line)
		l.exchanges(0, 10)
		l.onHop = func(f *frame, tap int) bool {
			if tap == 2 {
				change(f)
			}
			return true
		}
		l.exchanges(10, 11)
		l.onHop = nil
		l.exchanges(11, 20)
		if got := places(l.analyze(t)); got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
}

func TestWhereAPathBreaks(t *testing.T) {
	for _, delivered := range []int{0, 20} {
		l := new(line)
		l.exchanges(0, delivered)
		l.retry(4, func() { l.send(delivered); l.carry(1) })
		report := analyzeAll(t, input("a", l.taps[0].file()), input("b", l.taps[2].clock(time.Minute, 0).file()))
		if f := report.Findings[0]; f.Kind != analyze.NoResponse || f.LostAfter != "a" || f.LostBefore != "b" {
			t.Errorf("%+v", f)
		}
	}
}

func TestClocksThatDrift(t *testing.T) {
	l := new(line)
	for pos := range 3000 {
		l.exchanges(pos, pos+1)
		l.wait(20 * time.Millisecond)
	}
	report := analyzeAll(t, input("a", l.taps[0].file()), input("b", l.taps[2].clock(time.Hour, 80).file()))
	for _, h := range report.Hops {
		if time.Duration(h.Delay.Min) < 190*time.Microsecond || time.Duration(h.Delay.Max) > 210*time.Microsecond {
			t.Errorf("%+v", h)
		}
	}
	if len(report.Hops) != 2 || kinds(report) != "" {
		t.Errorf("%d hops, and %q", len(report.Hops), kinds(report))
	}
}

func TestTwoEndsInOneFile(t *testing.T) {
	l := twoLosses()
	for _, ahead := range []time.Duration{0, 150 * time.Microsecond, time.Millisecond, 20 * time.Millisecond, 300 * time.Millisecond, time.Minute} {
		for _, sign := range []time.Duration{1, -1} {
			if got := kinds(merge(l.taps[0], l.taps[2].clock(sign*ahead, 0)).analyze(t)); got != "sequence-nak=1 timeout-retransmit=1" {
				t.Errorf("with B's clock %v ahead: %q", sign*ahead, got)
			}
		}
	}
}

func lossyRun(t *testing.T, seed uint64, random *rand.Rand) *run {
	return emulate(t, seed, random, workload{faults: []string{"drop=3%"}, lateReceives: seed%5 == 0})
}

func TestRotatedFilesInAnyOrder(t *testing.T) {
	shortSweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		packets := lossyRun(t, seed, random).atSwitch.withoutComments()
		defer keepIfFailed(t, packets)
		files := packets.rotate("part", 2+random.IntN(3))
		random.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
		joined := analyzeAll(t, files...)
		if got, want := kinds(joined), kinds(packets.analyze(t)); got != want || joined.Capture.Files[len(files)-1].Point != 1 {
			t.Errorf("%q at %d points, want %q", got, joined.Capture.Files[len(files)-1].Point, want)
		}
	})
}

// The two ends together show all that the switch between them does, whatever their clocks say.
func TestBothEndsMatchTheSwitch(t *testing.T) {
	shortSweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := lossyRun(t, seed, random)
		defer keepIfFailed(t, r.atSwitch)
		ahead := pick(random, 0, 3*time.Millisecond, time.Second, 99*time.Hour)
		report := analyzeAll(t, slices.Concat(r.atHost[0].withoutComments().rotate("a", 1), r.atHost[1].withoutComments().clock(ahead, 0).rotate("b", 1+random.IntN(2)))...)
		got, want := counts(report, 0), counts(r.atSwitch.withoutComments().analyze(t), 0)
		for _, sums := range []map[analyze.Kind]int64{got, want} {
			maps.DeleteFunc(sums, func(k analyze.Kind, _ int64) bool {
				return k == analyze.Delay || k == analyze.SlowConnection || k == analyze.Stall
			})
		}
		if !maps.Equal(got, want) {
			t.Errorf("%v, want %v", got, want)
		}
		a := r.pairs[0][0].Endpoint().Addr.String()
		for _, f := range report.Findings {
			if f.Kind == analyze.SequenceNak && f.LostBefore != "" && strings.HasPrefix(f.LostAfter, "a") != (f.From == a) {
				t.Errorf("%+v", f)
			}
		}
	})
}

// Merging the two ends' captures into one file must not multiply the findings.
func TestMergedEndsMatchTheSwitch(t *testing.T) {
	var got, want int64
	shortSweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := emulate(t, seed, random, workload{faults: []string{"drop=1%"}})
		merged := merge(r.atHost[0], r.atHost[1].clock(pick(random, 0, 0, 300*time.Millisecond), 0)).withoutComments()
		defer keepIfFailed(t, merged)
		found, happened := counts(merged.analyze(t), 0), counts(r.atSwitch.withoutComments().analyze(t), 0)
		got, want = got+found[analyze.TimeoutRetransmit], want+happened[analyze.TimeoutRetransmit]
		if found[analyze.TimeoutRetransmit] > happened[analyze.TimeoutRetransmit]+2 {
			t.Errorf("%v, want %v", found, happened)
		}
	})
	t.Logf("%d timeouts, and %d at the switch", got, want)
}

func TestMergedViewsInventNothing(t *testing.T) {
	l := new(line)
	l.exchanges(0, 400)
	for name, merged := range map[string]tape{
		"three points":             merge(l.taps[:]...),
		"a short capture at B":     merge(l.taps[0], l.taps[2][200:400]),
		"B's capture starts later": merge(l.taps[0], l.taps[2][500:]),
		"B's capture ends sooner":  merge(l.taps[0], l.taps[2][:300]),
	} {
		if report := merged.analyze(t); kinds(report) != "" || report.Connections[0].AToB.Messages != 400 {
			t.Errorf("%s: %q in %d messages", name, kinds(report), report.Connections[0].AToB.Messages)
		}
	}
	if got := kinds(merge(twoLosses().taps[:]...).analyze(t)); got != "sequence-nak=1 timeout-retransmit=1" {
		t.Errorf("three points with two losses: %q", got)
	}
}

// A server's capture shows next to no latency, and a client's shows the whole round trip.
func TestAConnectionSeenFromAfarIsNotSlow(t *testing.T) {
	l := new(line)
	l.exchanges(0, 100)
	var others script
	for i := range 6 {
		others.rounds(i, 100_000*(i+1), 0)
	}
	server := merge(l.taps[2], others.from(netip.MustParseAddr("198.18.0.3")))
	if got := kinds(analyzeAll(t, input("client", l.taps[0].file()), input("server", server.file()))); got != "" {
		t.Errorf("two files: %q", got)
	}
	if got := kinds(merge(l.taps[0], server).analyze(t)); got != "" {
		t.Errorf("one file: %q", got)
	}
}

// from puts another host in the place of A.
func (t tape) from(host netip.Addr) tape {
	t = slices.Clone(t)
	for i := range t {
		var p wire.Packet
		if err := p.Decode(t[i].packet); err != nil {
			panic(err)
		}
		if p.Src == hostA {
			p.Src = host
		} else {
			p.Dst = host
		}
		t[i].packet = p.Append(nil)
	}
	return t
}

// The merged file starts with traffic that only one end recorded, and the clocks differ by much of the rest.
func TestMergedEndsWhoseClocksDifferWidely(t *testing.T) {
	var alone, both script
	alone.rounds(9, 900_000, 0)
	for pos := range 3000 {
		for i := range 3 {
			both.request(i, 100_000*i+pos)
			both.packet(hostB, hostA, uint32(0x1000+i), wire.RCAck, 100_000*i+pos, func(p *wire.Packet) { p.AETH.MSN = uint32(pos + 1) })
		}
	}
	if got := kinds(merge(alone.tape, both.clock(time.Second, 0), both.clock(time.Second+80*time.Millisecond, 0)).analyze(t)); got != "" {
		t.Errorf("found %q", got)
	}
}

func TestACMMessageInBothViewsIsNoRetry(t *testing.T) {
	for secondPSN, want := range map[int]string{1: "", 2: "cm-retry=1"} {
		var s script
		req := func(psn int) {
			m := wire.CMMessage{MAD: wire.CMHeader(wire.CMReq, 1), LocalID: 2, Service: wire.PortSpaceTCP.Service(7174), QPN: qpA + 1}
			s.packet(hostA, hostB, wire.ManagementQPN, wire.UDSendOnly, psn, func(p *wire.Packet) { p.Payload = m.Append(nil) })
		}
		s.req(1)
		s.rep(1)
		req(1)
		s.wait(50 * time.Millisecond)
		req(secondPSN)
		s.rep(2)
		if got := kinds(s.analyze(t)); got != want {
			t.Errorf("with the PSNs 1 and %d: %q, want %q", secondPSN, got, want)
		}
	}
}

func TestTimeOnTheWayIsNotTheSendersSilence(t *testing.T) {
	l := new(line)
	l.exchanges(0, 20)
	l.onHop = func(f *frame, tap int) bool {
		if tap == 2 {
			f.at = f.at.Add(30 * time.Millisecond)
		}
		return true
	}
	start := l.now
	for i, op := range []wire.Opcode{wire.RCSendFirst, wire.RCSendMiddle, wire.RCSendLast} {
		l.now = start + time.Duration(i)*10*time.Microsecond
		l.a(op, 20+i, size(256))
		l.carry(3)
	}
	l.onHop = nil
	l.ack(22)
	l.carry(3)
	l.exchanges(23, 40)
	if got := places(l.analyze(t)); got != "delay=3:>switch>b stall=1:>switch>b" {
		t.Errorf("found %q", got)
	}
}
