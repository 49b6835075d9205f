package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

// A stream is one QP that moves 64 KiB messages one way.
type stream struct {
	op      verbs.Op
	mtu     int
	tap     bool
	timeout time.Duration
	faults  []string
}

func (st stream) bandwidth(ctx context.Context, s *session) (float64, error) {
	return s.retryShorter(func(length time.Duration) (float64, error) { return st.attempt(ctx, s, length) })
}

// answeredLate reports whether answers reach a QP that has given up. With a short ACK timeout, that is how a
// pause of the receiver shows. A transport that has stalled sends none.
func answeredLate(qp *verbs.QP) bool {
	for end := time.Now().Add(time.Second); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if counters, err := qp.Counters(); err == nil && counters.Drops["wrong-state"] > 0 {
			return true
		}
	}
	return false
}

func (st stream) attempt(ctx context.Context, s *session, length time.Duration) (float64, error) {
	const depth = 16
	links := udpLinks
	if st.tap {
		links = s.tapLinks
	}
	p, err := newPair(links, st.faults)
	if err != nil {
		return 0, err
	}
	defer p.close()
	qp, peer, err := p.connect(4*depth, st.mtu, st.timeout)
	if err != nil {
		return 0, err
	}
	from, to := p.a, p.b
	request, receive := verbs.Write(from.source.All(), to.target.Remote(0)), verbs.Recv(to.target.All())
	switch st.op {
	case verbs.OpRead:
		from, to = to, from
		request = verbs.Read(to.target.All(), from.source.Remote(0))
	case verbs.OpSend:
		request = verbs.Send(from.source.All())
		for i := 0; i < 4*depth && err == nil; i++ {
			_, err = peer.PostRecv(receive)
		}
	}
	messages := 0
	took, runErr := p.drive(ctx, func(ctx context.Context) (err error) {
		messages, err = p.a.pump(ctx, qp, request, depth, 1, length)
		return err
	}, func(c *verbs.Completion) error {
		if c.Len != bulkSize {
			return errWrongData
		}
		_, err := peer.PostRecv(receive)
		return err
	})
	if st.timeout != 0 && errors.Is(runErr, verbs.RetryExceeded) && answeredLate(qp) {
		return 0, fmt.Errorf("%w, and answered too late: %w", errPaused, runErr)
	}
	if err := errors.Join(err, runErr); err != nil {
		return 0, err
	}
	return gbits(int64(messages)*bulkSize, took), to.got(from, bulkSize)
}

// pump posts a request one at a time for a while, with at most depth in progress and
// a completion for one in every group. It returns how many there were.
func (h *host) pump(ctx context.Context, qp *verbs.QP, request verbs.SendRequest, depth, group int, d time.Duration) (int, error) {
	unsignaled := request.Unsignaled()
	posted, completed := 0, 0
	for end := time.Now().Add(d); ; {
		for more := posted == 0 || time.Now().Before(end); more && posted-completed < depth; posted++ {
			next := &unsignaled
			if (posted+1)%group == 0 {
				next = &request
			}
			if _, err := qp.PostSend(*next); err != nil {
				return 0, err
			}
		}
		if completed == posted {
			return completed, nil
		}
		done, err := h.poll(ctx)
		if err != nil {
			return 0, err
		}
		completed += group * len(done)
	}
}

func ignore(*verbs.Completion) error { return nil }

func writeRate(ctx context.Context, s *session) (float64, error) {
	const depth, group = 512, 64
	p, err := newPair(udpLinks, nil)
	if err != nil {
		return 0, err
	}
	defer p.close()
	qp, _, err := p.connect(depth, 4096, 0)
	if err != nil {
		return 0, err
	}
	writes := 0
	took, err := p.drive(ctx, func(ctx context.Context) (err error) {
		writes, err = p.a.pump(ctx, qp, verbs.Write(p.a.source.Slice(0, smallSize), p.b.target.Remote(0)), depth, group, s.Time)
		return err
	}, ignore)
	if err != nil {
		return 0, err
	}
	return float64(writes) / took.Seconds() / 1e6, p.b.got(p.a, smallSize)
}

// sendLatency is half of the median round trip. Every SEND is signaled, and so acknowledged.
func sendLatency(ctx context.Context, s *session) (float64, error) {
	p, err := newPair(udpLinks, nil)
	if err != nil {
		return 0, err
	}
	defer p.close()
	qp, peer, err := p.connect(64, 4096, 0)
	if err != nil {
		return 0, err
	}
	recvA, recvB := verbs.Recv(p.a.target.All()), verbs.Recv(p.b.target.All())
	if _, err := qp.PostRecv(recvA); err != nil {
		return 0, err
	}
	if _, err := peer.PostRecv(recvB, recvB); err != nil {
		return 0, err
	}
	answer := func(qp *verbs.QP, send verbs.SendRequest, recv verbs.RecvRequest) error {
		_, err := qp.PostSend(send)
		if err == nil {
			_, err = qp.PostRecv(recv)
		}
		return err
	}
	ping, pong := verbs.Send(p.a.source.Slice(0, smallSize)), verbs.Send(p.b.source.Slice(0, smallSize))
	var latency float64
	_, err = p.drive(ctx, func(ctx context.Context) (err error) {
		latency, err = halfRoundTrip(s.Time, func() error {
			if err := answer(qp, ping, recvA); err != nil {
				return err
			}
			return p.a.awaitReceive(ctx)
		})
		return err
	}, func(c *verbs.Completion) error {
		if c.Op != verbs.OpRecv {
			return nil
		}
		return answer(peer, pong, recvB)
	})
	if err != nil {
		return 0, err
	}
	return latency, errors.Join(p.a.got(p.b, smallSize), p.b.got(p.a, smallSize))
}

func (h *host) awaitReceive(ctx context.Context) error {
	for {
		done, err := h.poll(ctx)
		if err != nil {
			return err
		}
		for i := range done {
			if done[i].Op == verbs.OpRecv {
				return nil
			}
		}
	}
}

// halfRoundTrip repeats a round trip for a while and returns half of the median, in microseconds.
func halfRoundTrip(d time.Duration, roundTrip func() error) (float64, error) {
	const mostTrips = 1 << 20
	halves := make([]float64, 0, mostTrips)
	for start, last := time.Now(), time.Duration(0); last <= d && len(halves) < mostTrips; {
		if err := roundTrip(); err != nil {
			return 0, err
		}
		now := time.Since(start)
		halves, last = append(halves, float64(now-last)/2e3), now
	}
	return summarize(halves).Median, nil
}
