package analyze_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

var (
	seeds = flag.Uint64("seeds", 400, "how many runs of the emulated network each sweep makes")
	keep  = flag.String("keep", "", "a folder for the captures of the runs that fail")
)

func sweep(t *testing.T, check func(t *testing.T, seed uint64, random *rand.Rand)) {
	sweepOver(t, *seeds, check)
}

// shortSweep is for checks that analyse each run several times.
func shortSweep(t *testing.T, check func(t *testing.T, seed uint64, random *rand.Rand)) {
	sweepOver(t, *seeds/4, check)
}

func sweepOver(t *testing.T, n uint64, check func(t *testing.T, seed uint64, random *rand.Rand)) {
	if testing.Short() {
		n /= 20
	}
	for seed := range n {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { check(t, seed, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func keepIfFailed(t *testing.T, packets tape) {
	if t.Failed() && *keep != "" {
		t.Log(os.WriteFile(filepath.Join(*keep, filepath.Base(t.Name())+".pcapng"), packets.file(), 0o600))
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// A run is two devices with a few connections and mixed traffic both ways.
type run struct {
	atSwitch tape    // each packet as it left its sender
	atBoth   tape    // what both devices sent and received
	atHost   [2]tape // what each device sent and received
	devices  [2]*verbs.Device
	pairs    [][2]*verbs.QP
	messages map[*verbs.QP]int64
	gaveUp   map[*verbs.QP]bool
	bytes    int64
	faults   []emu.FaultCount
}

type workload struct {
	faults       []string
	lateReceives bool
	wrongKey     bool
	samePSN      bool // every QP starts at 0
	apart        bool // no two QPs start at nearly the same PSN, which the selector psn cannot tell apart
}

func emulate(t *testing.T, seed uint64, random *rand.Rand, w workload) *run {
	const memory, messages = 1 << 14, 30
	r := &run{messages: map[*verbs.QP]int64{}, gaveUp: map[*verbs.QP]bool{}}
	network := must(emu.New(emu.Config{
		Seed: seed, Faults: w.faults, Recorder: &r.atSwitch, Patience: emu.NoPatience,
		Latency: pick(random, 5*time.Microsecond, 200*time.Microsecond, 2*time.Millisecond), Rate: pick[int64](random, 0, 1e9, 25e9),
	}))
	var regions [2]*verbs.MR
	var queues [2]*verbs.CQ
	var domains [2]*verbs.PD
	for side := range 2 {
		r.devices[side] = must(verbs.Open(must(network.Link()), &verbs.Options{Recorder: both{&r.atHost[side], &r.atBoth}}))
		t.Cleanup(func() { r.devices[side].Close() })
		domains[side], queues[side] = must(r.devices[side].AllocPD()), must(r.devices[side].CreateCQ(1024))
		regions[side] = must(domains[side].Register(make([]byte, memory), verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead|verbs.RemoteAtomic))
	}
	for range 1 + random.IntN(3) {
		var pair [2]*verbs.QP
		var ends [2]verbs.Endpoint
		mtu := pick(random, 256, 1024, 4096)
		for side := range 2 {
			pair[side] = must(domains[side].CreateQP(verbs.QPConfig{SendCQ: queues[side]}))
			ends[side] = pair[side].Endpoint()
			if ends[side].MTU = mtu; w.samePSN {
				ends[side].PSN = 0
			} else if random.IntN(4) == 0 && !w.apart {
				ends[side].PSN = ends[side].PSN.Add(-int(ends[side].PSN) - 1 - random.IntN(40)) // it will wrap
			}
		}
		for side := range 2 {
			if err := pair[side].Connect(ends[1-side], &verbs.ConnectOptions{Source: ends[side].Addr, MTU: ends[side].MTU, PSN: &ends[side].PSN}); err != nil {
				t.Fatal(err)
			}
		}
		r.pairs = append(r.pairs, pair)
	}

	var late []func()
	for i := range messages {
		pair, side := pick(random, r.pairs...), random.IntN(2)
		size := pick(random, 0, 1+random.IntN(200), random.IntN(memory/2))
		local, remote := regions[side].Slice(0, size), regions[1-side].Remote(memory/2)
		if w.wrongKey && i == messages-5 {
			remote.Key++
		}
		request := verbs.Send(local)
		switch random.IntN(7) {
		case 0, 1:
			request = verbs.Write(local, remote)
		case 2, 3:
			request = verbs.Read(local, remote)
		case 4:
			request, size = verbs.FetchAdd(regions[side].Slice(0, 8), remote, 1), 0
		default:
			late = append(late, func() { must(pair[1-side].PostRecv(verbs.Recv(regions[1-side].Slice(memory/2, memory)))) })
		}
		if !w.lateReceives || random.IntN(4) == 0 {
			late = callAll(late)
		}
		must(pair[side].PostSend(request))
		r.messages[pair[side]]++
		r.bytes += int64(size)
		network.Advance(pick(random, 0, 0, 20*time.Microsecond, time.Millisecond))
	}
	callAll(late)
	network.Advance(time.Minute)
	r.faults = network.FaultCounts()
	for side, queue := range queues {
		done := make([]verbs.Completion, queue.Size())
		for _, c := range done[:must(queue.Poll(done))] {
			at := slices.IndexFunc(r.pairs, func(pair [2]*verbs.QP) bool { return pair[side].Number() == c.QPN })
			if c.Status == verbs.RetryExceeded {
				r.gaveUp[r.pairs[at][side]] = true
			}
		}
	}
	return r
}

type both [2]*tape

func (b both) Record(at time.Time, dir wire.Direction, packet []byte, note string) {
	b[0].Record(at, dir, packet, note)
	b[1].Record(at, dir, packet, note)
}

func (both) Flush() {}

func callAll(calls []func()) []func() {
	for _, call := range calls {
		call()
	}
	return nil
}

// engineCounts returns what the QPs counted, in the analyser's terms.
func (r *run) engineCounts() map[analyze.Kind]int64 {
	sums := map[analyze.Kind]int64{analyze.NoResponse: 0, analyze.CaptureLoss: 0, analyze.PSNReuse: 0, analyze.PSNMismatch: 0}
	for _, pair := range r.pairs {
		for side, qp := range pair {
			c := must(qp.Counters())
			sums[analyze.TimeoutRetransmit] += int64(c.Timeouts)
			sums[analyze.ReadRetry] += int64(c.ImpliedNaks)
			sums[analyze.SequenceNak] += int64(c.SequenceNaksSent)
			sums[analyze.RNRNak] += int64(c.RNRNaksSent)
			sums[analyze.FatalNak] += int64(c.FatalNaksSent)
			if r.gaveUp[qp] {
				sums[analyze.TimeoutRetransmit]-- // the last timeout sends nothing
				if must(pair[1-side].Counters()).FatalNaksSent == 0 {
					sums[analyze.NoResponse]++
				}
			}
		}
	}
	for _, device := range r.devices {
		sums[analyze.BadICRC] += int64(must(device.Counters()).Drops["bad-icrc"])
	}
	return sums
}

// Under loss every count must be the engine's, but for its implied NAKs: one
// leaves no trace if the missing response arrives before anything is sent, or
// if a sequence NAK for the same PSN explains the retry.
//
// Other faults can hide an event each: a NAK with a wrong ICRC cannot be
// trusted, and a duplicated one looks like a mirror's copy.
func TestFindingsMatchTheEngine(t *testing.T) {
	counted, found := map[analyze.Kind]int64{}, map[analyze.Kind]int64{}
	sweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := emulate(t, seed, random, workload{
			faults: pick(random, []string{"drop=1%"}, []string{"drop=4%"}, []string{"drop=1%,burst=4"}, []string{"drop=15%,op=ack"},
				[]string{"drop=1%", "drop,after=6ms"}, []string{"reorder=3%"}, []string{"dup=3%", "drop=1%"}, []string{"corrupt=2%"}),
			lateReceives: random.IntN(3) == 0, wrongKey: random.IntN(8) == 0,
		})
		defer keepIfFailed(t, r.atSwitch)
		var obscuring int64
		for _, fault := range r.faults {
			if !strings.HasPrefix(fault.Rule, "drop") {
				obscuring += int64(fault.Fired)
			}
		}
		report := r.atSwitch.withoutComments().analyze(t)
		if report.Packets.Copies > 0 {
			t.Errorf("%d packets that were sent again are taken for a second point's", report.Packets.Copies)
		}
		got := counts(report, 0)
		for kind, want := range r.engineCounts() {
			counted[kind], found[kind] = counted[kind]+want, found[kind]+got[kind]
			least, most := want-obscuring, want+obscuring
			switch kind {
			case analyze.ReadRetry:
				least -= 1 + want/4
			case analyze.BadICRC:
				least, most = want, want
			}
			if got[kind] < least || got[kind] > most {
				t.Errorf("%v: %d of %s, but the engine counted %d", r.faults, got[kind], kind, want)
			}
		}
	})
	t.Logf("the engine counted %v\nthe analyser found %v", counted, found)
	for kind, want := range counted {
		if difference := found[kind] - want; !testing.Short() && max(difference, -difference) > 2+want/10 {
			t.Errorf("in all, %d of %s, but the engine counted %d", found[kind], kind, want)
		}
	}
}

// A capture at one end lacks what was lost on the way there, but has that end's own NAKs and timeouts.
func TestCaptureAtOneEnd(t *testing.T) {
	sweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := emulate(t, seed, random, workload{faults: []string{"drop=3%"}, lateReceives: seed%3 == 0})
		defer keepIfFailed(t, r.atHost[0])
		c, here := must(r.devices[0].Counters()), r.pairs[0][0].Endpoint().Addr.String()
		got := map[string]uint64{}
		for _, f := range r.atHost[0].withoutComments().analyze(t).Findings {
			got[fmt.Sprint(f.Kind, " ", f.From == here)] += uint64(f.Count)
		}
		for key, want := range map[string]uint64{
			"sequence-nak false": c.SequenceNaksSent, "rnr-nak false": c.RNRNaksSent, "timeout-retransmit true": c.Timeouts,
			"capture-loss true": 0, "capture-loss false": 0, "psn-mismatch true": 0, "psn-mismatch false": 0, "psn-reuse false": 0,
		} {
			if got[key] != want {
				t.Errorf("%s: %d, want %d", key, got[key], want)
			}
		}
		// A READ retry whose first packet is lost can look like a timeout from here.
		if peer := must(r.devices[1].Counters()); got["timeout-retransmit false"] > peer.Timeouts+min(peer.ImpliedNaks, 1) {
			t.Errorf("%d timeouts of the peer, which had %d", got["timeout-retransmit false"], peer.Timeouts)
		}
	})
}

func TestConnectionsMatchTheEngine(t *testing.T) {
	sweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := emulate(t, seed, random, workload{faults: pick(random, nil, []string{"drop=2%"}), samePSN: seed%2 == 0})
		packets := pick(random, r.atSwitch, r.atBoth).withoutComments()
		defer keepIfFailed(t, packets)
		report := packets.analyze(t)
		var bytes int64
		for _, c := range report.Connections {
			bytes += c.Bytes
			at := slices.IndexFunc(r.pairs, func(pair [2]*verbs.QP) bool { return pair[0].Number() == *c.B.QP || pair[1].Number() == *c.B.QP })
			a, b := r.pairs[at][0], r.pairs[at][1]
			if a.Number() == *c.B.QP {
				a, b = b, a
			}
			if c.A.QP == nil || *c.A.QP != a.Number() {
				t.Fatalf("connection %d is paired wrongly, by %s", c.ID, c.PairedBy)
			}
			for qp, d := range map[*verbs.QP]analyze.Direction{a: c.AToB, b: c.BToA} {
				if resent := int64(must(qp.Counters()).Retransmitted); d.Messages != r.messages[qp] || d.Resent+d.Duplicates != resent {
					t.Errorf("connection %d: %+v, want %d messages and %d sent again", c.ID, d, r.messages[qp], resent)
				}
			}
		}
		if bytes != r.bytes {
			t.Errorf("%d bytes, want %d", bytes, r.bytes)
		}
	})
}

// Whatever a sniffer does to a healthy run, it stays healthy.
func TestNoFalseAlarms(t *testing.T) {
	sweep(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := emulate(t, seed, random, workload{})
		packets, allowed := slices.Clone(r.atSwitch), []analyze.Kind{analyze.CaptureLoss, analyze.Unacknowledged, analyze.OneWay}
		switch seed % 7 {
		case 0: // it loses packets
			packets = slices.DeleteFunc(packets, func(frame) bool { return random.IntN(8) == 0 })
		case 1: // it starts late and stops early
			packets = packets[len(packets)/4 : len(packets)*3/4]
		case 2: // it sees one direction
			peer := wire.Destination(packets[0].packet)
			packets = slices.DeleteFunc(packets, func(f frame) bool { return wire.Destination(f.packet) != peer })
		case 3: // it swaps neighbours
			for i := 1; i < len(packets); i += 2 + random.IntN(4) {
				if packets[i].at.Sub(packets[i-1].at) < 50*time.Microsecond {
					packets[i-1], packets[i] = packets[i], packets[i-1]
				}
			}
			allowed = nil
		case 4: // it mirrors both ports of the switch
			packets, allowed = nil, nil
			for _, f := range r.atSwitch {
				packets = append(packets, f, frame{at: f.at.Add(time.Microsecond), dir: f.dir, packet: f.packet})
			}
		case 5: // it records at both ends
			packets, allowed = r.atBoth, nil
		case 6: // it rewrites the source port
			for _, f := range packets {
				f.packet[20] ^= 0x55
			}
			allowed = []analyze.Kind{analyze.RewrittenHeaders}
		}
		defer keepIfFailed(t, packets)
		for _, f := range packets.analyze(t).Findings {
			if f.Severity != analyze.Note || !slices.Contains(allowed, f.Kind) {
				t.Errorf("%s in frames %v: %s", f.Kind, f.Frames, f.Message)
			}
		}
	})
}
