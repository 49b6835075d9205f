package roce_test

import (
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func valid[T any](value T, err error) T {
	check(err)
	return value
}

// A stream is two connected QPs on a network whose switch marks packets by rule.
type stream struct {
	network *emu.Network
	qps     [2]*verbs.QP
	mrs     [2]*verbs.MR
}

func newStream(config emu.Config) *stream {
	s := &stream{network: valid(emu.New(config))}
	for i := range s.qps {
		device := valid(verbs.Open(valid(s.network.Link()), nil))
		pd := valid(device.AllocPD())
		s.mrs[i] = valid(pd.Register(make([]byte, 1<<20), verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead))
		s.qps[i] = valid(pd.CreateQP(verbs.QPConfig{SendCQ: valid(device.CreateCQ(128))}))
	}
	for i, qp := range s.qps {
		check(qp.Connect(s.qps[1-i].Endpoint(), nil))
	}
	return s
}

func (s *stream) post(from int, operation func(verbs.Span, verbs.Remote) verbs.SendRequest) {
	valid(s.qps[from].PostSend(slices.Repeat([]verbs.SendRequest{operation(s.mrs[from].All(), s.mrs[1-from].Remote(0))}, 128)...))
}

func (s *stream) counters(end int) verbs.Counters { return valid(s.qps[end].Counters()) }

// gigabits returns the rate at which end 0 sends payload during the next stretch of time.
func (s *stream) gigabits(d time.Duration) float64 {
	before := s.counters(0).BytesSent
	s.network.Advance(d)
	return float64(s.counters(0).BytesSent-before) * 8 / float64(d)
}

func TestMarksSlowASenderDownUntilTheyStop(t *testing.T) {
	for _, read := range []bool{false, true} {
		s := newStream(emu.Config{Rate: 25e9})
		if read {
			s.post(1, verbs.Read)
		} else {
			s.post(0, verbs.Write)
		}
		const ms = time.Millisecond
		before := s.gigabits(ms)
		check(s.network.SetFaults("ecn,src=198.18.0.1"))
		s.network.Advance(5 * ms)
		during := s.gigabits(5 * ms)
		check(s.network.SetFaults())
		s.network.Advance(8 * ms)
		if after := s.gigabits(ms); before < 24 || before > 25 || during > 2 || during == 0 || after < 24 || after > 25 {
			t.Errorf("READ %v: %.2f Gbit/s before the marks, %.2f during and %.2f after", read, before, during, after)
		}
		if sender, receiver := s.counters(0), s.counters(1); receiver.CNPsSent == 0 || receiver.CNPsSent > 10*1000/50 ||
			sender.CNPsReceived != receiver.CNPsSent || sender.Retransmitted+receiver.Retransmitted > 0 {
			t.Errorf("READ %v: want at most one CNP in 50 µs and no retry, got\n%+v\n%+v", read, sender, receiver)
		}
	}
}

func TestALinkWithNoRateIsSlowedToo(t *testing.T) {
	s := newStream(emu.Config{Latency: 100 * time.Microsecond, Faults: []string{"ecn,src=198.18.0.1"}})
	s.post(0, verbs.Write)
	s.network.Advance(10 * time.Millisecond)
	if rate := s.gigabits(5 * time.Millisecond); rate > 5 || rate == 0 {
		t.Errorf("the sender keeps up %.2f Gbit/s", rate)
	}
}

func TestRequesterAndResponderShareTheRate(t *testing.T) {
	s := newStream(emu.Config{Rate: 25e9})
	s.post(0, verbs.Write)
	s.post(1, verbs.Read)
	total := s.gigabits(3 * time.Millisecond)
	for end, qp := range s.qps {
		// 3 ms carry 9 MB, so each role should finish four messages.
		if n := valid(qp.Config().SendCQ.Poll(make([]verbs.Completion, 128))); n != 4 || total > 25 {
			t.Errorf("end %d finished %d messages, at %.2f Gbit/s in all", end, n, total)
		}
	}
}
