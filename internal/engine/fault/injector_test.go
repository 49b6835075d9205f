package fault

import (
	"bytes"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

var (
	alice = netip.MustParseAddr("198.18.0.1")
	bob   = netip.MustParseAddr("198.18.0.2")
)

// firstPSN makes every flow of these tests wrap.
const firstPSN = wire.MaxPSN - 1

func build(src, dst netip.Addr, qp uint32, op wire.Opcode, n int, syndrome wire.Syndrome, payload []byte) []byte {
	p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 64}, Payload: payload}
	p.Opcode, p.DestQP, p.PSN, p.AETH.Syndrome = op, qp, firstPSN.Add(n), syndrome
	return p.Append(nil)
}

func request(op wire.Opcode, n int) []byte { return build(alice, bob, 0x22, op, n, 0, nil) }

func response(op wire.Opcode, n int, s wire.Syndrome) []byte {
	return build(bob, alice, 0x11, op, n, s, nil)
}

func sends(count int) (packets [][]byte) {
	for n := range count {
		packets = append(packets, request(wire.RCSendOnly, n))
	}
	return packets
}

func numbersOf(t *testing.T, packets [][]byte) (ns []int) {
	t.Helper()
	for _, b := range packets {
		var p wire.Packet
		if err := p.Decode(b); err != nil {
			t.Fatal(err)
		}
		ns = append(ns, p.PSN.Sub(firstPSN))
	}
	return ns
}

func injector(t testing.TB, seed uint64, rules ...string) *Injector {
	t.Helper()
	parsed, err := Parse(rules)
	if err != nil {
		t.Fatal(err)
	}
	return New(parsed, seed)
}

// conversation is what passes alice's device, one packet each millisecond.
func conversation() [][]byte {
	rep := make([]byte, wire.MADLen)
	rep[17] = byte(wire.CMRep)
	return [][]byte{
		0:  request(wire.RCSendFirst, 0),
		1:  request(wire.RCSendLast, 1),
		2:  response(wire.RCAck, 1, wire.Ack),
		3:  request(wire.RCReadRequest, 2),
		4:  response(wire.RCReadResponseFirst, 2, wire.Ack),
		5:  response(wire.RCReadResponseLast, 3, wire.Ack),
		6:  request(wire.RCReadRequest, 3),
		7:  response(wire.RCReadResponseOnly, 3, wire.Ack),
		8:  request(wire.RCWriteOnlyImm, 4),
		9:  response(wire.RCAck, 4, wire.RNRNak(1)),
		10: request(wire.RCFetchAdd, 5),
		11: response(wire.RCAck, 4, wire.NakSequence),
		12: build(bob, alice, wire.ManagementQPN, wire.UDSendOnly, 9, 0, rep),
		13: build(alice, netip.MustParseAddr("198.19.0.1"), 0x33, wire.UCSendFirst, 77, 0, nil),
		14: response(wire.CNP, 2, 0),
	}
}

func TestSelectors(t *testing.T) {
	for selectors, want := range map[string][]int{
		"op=ack":                           {2},
		"op=nak+rnr-nak":                   {9, 11},
		"op=send":                          {0, 1, 13},
		"op=read":                          {3, 6},
		"op=atomic":                        {10},
		"op=send-first":                    {0, 13},
		"op=RC_SEND_FIRST":                 {0},
		"op=uc":                            {13},
		"op=ud":                            nil,
		"op=cm":                            {12},
		"op=cm-rep":                        {12},
		"op=cm-req":                        nil,
		"op=cnp":                           {14},
		"op=read-response,nth=2":           {5},
		"op=read-response,psn=1":           nil,
		"op=read-response,psn=3":           {5, 7},
		"op=read-response,psn=3,attempt=1": {5},
		"attempt=2-":                       {7, 11},
		"psn=1":                            {1, 2},
		"psn=0,dir=out":                    {0, 13},
		"dir=in,nth=2-3":                   {4, 5},
		"nth=14-":                          {13, 14},
		"nth=3,burst=3":                    {2, 3, 4},
		"qp=0x33":                          {13},
		"peer=198.19.0.0/16":               {13},
		"peer=198.18.0.1":                  nil,
		"peer=198.18.0.2,after=10ms":       {10, 11, 12, 14},
		"src=198.18.0.2,for=5ms":           {2, 4},
		"dst=198.18.0.2,after=8ms":         {8, 10},
		"after=1ms,for=2ms,every=6ms":      {1, 2, 7, 8, 13, 14},
		"p=0%":                             nil,
	} {
		rule := "drop," + selectors
		inj := injector(t, 1, rule)
		var got []int
		for i, packet := range conversation() {
			dir := wire.Outbound
			if wire.Destination(packet) == alice {
				dir = wire.Inbound
			}
			var note string
			out := inj.Filter(time.Duration(i)*time.Millisecond, dir, [][]byte{packet}, nil, func(_ []byte, n string) { note = n })
			if len(out) == 0 {
				got = append(got, i)
			}
			if (len(out) == 0) != (note == "fault: drop ("+rule+")") {
				t.Errorf("%s: packet %d has the note %q", rule, i, note)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s dropped %v, want %v", rule, got, want)
		}
		if counts := inj.Counts(); counts[0] != (Count{rule, uint64(len(want))}) {
			t.Errorf("%s: counts are %v", rule, counts)
		}
	}
}

func TestRepeatedCMMessagesCountAsAttempts(t *testing.T) {
	inj := injector(t, 1, "drop,attempt=1")
	var sent [][]byte
	for psn, transaction := range []byte{1, 2, 1, 3, 2, 1} {
		req := make([]byte, wire.MADLen)
		req[15], req[17] = transaction, byte(wire.CMReq)
		sent = append(sent, build(alice, bob, wire.ManagementQPN, wire.UDSendOnly, psn, 0, req))
	}
	if got := numbersOf(t, inj.Filter(0, wire.Outbound, sent, nil, nil)); !slices.Equal(got, []int{2, 4, 5}) {
		t.Errorf("packets %v passed, want the repeats", got)
	}
}

// transcript offers four packets at time 0, and lists which go on when.
func transcript(t *testing.T, inj *Injector) string {
	var parts []string
	in := sends(4)
	for now := time.Duration(0); now != wire.Never; now, in = inj.Deadline(), nil {
		if out := inj.Filter(now, wire.Outbound, in, nil, nil); len(out) > 0 {
			parts = append(parts, fmt.Sprint(now, numbersOf(t, out)))
		}
	}
	return strings.Join(parts, " ")
}

func TestOrderAndTime(t *testing.T) {
	for rules, want := range map[string]string{
		"dup,nth=2":                "0s [0 1 1 2 3]",
		"reorder,nth=1":            "0s [1 0 2 3]",
		"reorder,nth=1,gap=2":      "0s [1 2 0 3]",
		"reorder,nth=4":            "0s [0 1 2] 1ms [3]",
		"reorder":                  "1ms [3 2 1 0]",
		"delay=5ms":                "5ms [0 1 2 3]",
		"delay=5ms,nth=2":          "0s [0 2 3] 5ms [1]",
		"delay=5ms delay=1ms":      "6ms [0 1 2 3]",
		"delay=5ms reorder,nth=1":  "5ms [1 0 2 3]",
		"delay=5ms dup,nth=1":      "5ms [0 0 1 2 3]",
		"drop,nth=1 dup,nth=1-2":   "0s [1 1 2 3]",
		"rate=352kbit":             "1ms [0] 2ms [1] 3ms [2] 4ms [3]", // 44 bytes each
		"delay=5ms,dir=in":         "0s [0 1 2 3]",
		"down=1ms,nth=3":           "0s [0 1]",
		"delay=5ms down,after=1ms": "",
	} {
		if got := transcript(t, injector(t, 1, strings.Fields(rules)...)); got != want {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
	}
}

func TestChanceIsSeededAndIndependent(t *testing.T) {
	const count = 20000
	passed := func(seed uint64, rules ...string) []int {
		return numbersOf(t, injector(t, seed, rules...).FilterLocal(0, sends(count), nil, nil))
	}
	first := passed(1, "drop=5%")
	if lost := count - len(first); math.Abs(float64(lost)-count*0.05) > 125 { // four standard deviations
		t.Errorf("5%% loss took %d of %d packets", lost, count)
	}
	if !slices.Equal(first, passed(1, "drop=0.05", "ecn=50%")) {
		t.Error("a further rule changed which packets the first drops")
	}
	if slices.Equal(first, passed(2, "drop=5%")) {
		t.Error("the seed changes nothing")
	}
}

func TestJitterFillsItsRange(t *testing.T) {
	inj := injector(t, 1, "delay=5ms,jitter=1ms")
	inj.FilterLocal(0, sends(1000), nil, nil)
	first, last := inj.Deadline(), time.Duration(0)
	for inj.Deadline() != wire.Never {
		last = inj.Deadline()
		inj.FilterLocal(last, nil, nil, nil)
	}
	if first < 4000*time.Microsecond || first > 4050*time.Microsecond || last < 5950*time.Microsecond || last > 6000*time.Microsecond {
		t.Errorf("delays run from %v to %v, want 4ms to 6ms", first, last)
	}
}

func TestCorruptionIsAlwaysDetected(t *testing.T) {
	inj := injector(t, 1, "corrupt")
	for _, packet := range inj.FilterLocal(0, sends(5000), nil, nil) {
		if note := inj.Note(packet); note != "fault: corrupt (corrupt)" {
			t.Fatalf("the note is %q", note)
		}
		if wire.RecoverID(packet) {
			t.Fatalf("%x passes", packet)
		}
	}
}

func TestECNKeepsTheICRC(t *testing.T) {
	out := injector(t, 1, "ecn").FilterLocal(0, sends(1), nil, nil)
	var p wire.Packet
	if err := p.Decode(out[0]); err != nil || p.TrafficClass != wire.ECNCongested || !wire.Verify(out[0]) {
		t.Errorf("got %x (%v)", out[0], err)
	}
}

func TestHeldPacketsAreCopies(t *testing.T) {
	inj := injector(t, 1, "delay=1ms")
	in := sends(1)
	inj.FilterLocal(0, in, nil, nil)
	clear(in[0])
	if out := inj.FilterLocal(time.Millisecond, nil, nil, nil); len(out) != 1 || !bytes.Equal(out[0], sends(1)[0]) {
		t.Errorf("got %x", out)
	}
}

func TestForcedOutcomesSuitTheirPackets(t *testing.T) {
	for _, c := range []struct {
		rule    string
		outcome Outcome
		want    []int
	}{
		{"rnr", RNR, []int{0, 8}},
		{"access-error", AccessError, []int{3, 6, 8, 10}},
		{"qp-failure,nth=12-13", QPFailure, []int{11, 13}},
		{"device-failure,op=cm", DeviceFailure, []int{12}},
	} {
		inj := injector(t, 1, c.rule)
		for _, packet := range inj.Filter(0, wire.Outbound, conversation(), nil, nil) {
			if inj.Forced(packet) != None {
				t.Errorf("%s acts on a packet that leaves", c.rule)
			}
		}
		var got []int
		for i, packet := range inj.Filter(0, wire.Inbound, conversation(), nil, nil) {
			if inj.Forced(packet) == c.outcome {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s forces %v, want %v", c.rule, got, c.want)
		}
	}
}

func TestPortFlaps(t *testing.T) {
	inj := injector(t, 1, "down=2ms,after=1ms,every=10ms")
	var got []string
	for now := time.Duration(0); len(got) < 5; now = inj.Deadline() {
		got = append(got, fmt.Sprint(now, inj.PortDown(now), len(inj.FilterLocal(now, sends(1), nil, nil))))
	}
	want := []string{"0s false 1", "1ms true 0", "3ms false 1", "11ms true 0", "13ms false 1"}
	if !slices.Equal(got, want) || inj.Counts()[0].Fired != 2 {
		t.Errorf("got %q and %v, want %q and 2 firings", got, inj.Counts(), want)
	}
}

func TestReplaceKeepsHeldPackets(t *testing.T) {
	inj := injector(t, 1, "delay=5ms")
	inj.FilterLocal(0, sends(1), nil, nil)
	inj.Replace(time.Millisecond, nil)
	if out := inj.FilterLocal(inj.Deadline(), nil, nil, nil); len(out) != 1 {
		t.Errorf("%d packets came out, want 1", len(out))
	}
}

func TestMemoryIsBounded(t *testing.T) {
	for rule, want := range map[string]int{"delay=1h": maxHeld, "rate=1kbit,queue=8k": 8 << 10 / 44} {
		inj, dropped := injector(t, 1, rule), 0
		inj.FilterLocal(0, sends(maxHeld+10), nil, func([]byte, string) { dropped++ })
		if held := maxHeld + 10 - dropped; held != want {
			t.Errorf("%s holds %d packets, want %d", rule, held, want)
		}
	}
	inj := injector(t, 1, "drop,psn=1")
	for qp := range uint32(2 * maxFlows) {
		inj.FilterLocal(0, [][]byte{build(alice, bob, qp, wire.RCSendOnly, 0, 0, nil)}, nil, nil)
	}
	if len(inj.flows.index) != maxFlows {
		t.Errorf("%d flows are remembered, want %d", len(inj.flows.index), maxFlows)
	}
}

func TestNoAllocationInSteadyState(t *testing.T) {
	inj := injector(t, 1, "drop=5%,attempt=1-", "dup=5%", "reorder=5%", "delay=3us,jitter=1us", "ecn=5%")
	in, out, now := sends(16), make([][]byte, 0, 256), time.Duration(0)
	step := func() {
		now += time.Microsecond
		inj.Filter(now, wire.Inbound, in, out, nil)
	}
	for range 1000 {
		step()
	}
	if n := testing.AllocsPerRun(1000, step); n != 0 {
		t.Errorf("%v allocations a batch", n)
	}
}
