package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/udp"
)

// A host is a device with one CQ, random bytes to give and room to take as many.
type host struct {
	device         *verbs.Device
	pd             *verbs.PD
	cq             *verbs.CQ
	source, target *verbs.MR
	done           [64]verbs.Completion
}

// A pair is two hosts in this process, each on its own link.
type pair struct{ a, b *host }

func udpLinks() (a, b wire.Link, err error) {
	if a, err = udp.Open(udp.Config{}); err != nil {
		return nil, nil, err
	}
	if b, err = udp.Open(udp.Config{}); err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}

// newPair makes the hosts. The faults are the first's.
func newPair(links func() (a, b wire.Link, err error), faults []string) (*pair, error) {
	linkA, linkB, err := links()
	if err != nil {
		return nil, err
	}
	p := &pair{new(host), new(host)}
	if err := errors.Join(p.a.open(linkA, faults), p.b.open(linkB, nil)); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (h *host) open(link wire.Link, faults []string) (err error) {
	if h.device, err = verbs.Open(link, &verbs.Options{Faults: faults}); err != nil {
		return err
	}
	if h.pd, err = h.device.AllocPD(); err != nil {
		return err
	}
	if h.cq, err = h.device.CreateCQ(1 << 18); err != nil {
		return err
	}
	data := make([]byte, bulkSize)
	_, _ = rand.Read(data) // never fails
	if h.source, err = h.pd.Register(data, verbs.RemoteRead); err != nil {
		return err
	}
	h.target, err = h.pd.Register(make([]byte, bulkSize), verbs.LocalWrite|verbs.RemoteWrite)
	return err
}

func (p *pair) close() {
	for _, h := range []*host{p.a, p.b} {
		if h.device != nil {
			_ = h.device.Close() // the measurement is over
		}
	}
}

func (p *pair) connect(depth, mtu int, timeout time.Duration) (a, b *verbs.QP, err error) {
	if a, err = p.a.pd.CreateQP(verbs.QPConfig{SendCQ: p.a.cq, SendDepth: depth, RecvDepth: depth}); err != nil {
		return nil, nil, err
	}
	if b, err = p.b.pd.CreateQP(verbs.QPConfig{SendCQ: p.b.cq, SendDepth: depth, RecvDepth: depth}); err != nil {
		return nil, nil, err
	}
	options := &verbs.ConnectOptions{MTU: mtu, Timeout: timeout}
	return a, b, errors.Join(a.Connect(b.Endpoint(), options), b.Connect(a.Endpoint(), options))
}

// poll spins until there are completions, and checks them.
func (h *host) poll(ctx context.Context) ([]verbs.Completion, error) {
	for spins := 1; ; spins++ {
		n, err := h.cq.Poll(h.done[:])
		for i := 0; i < n && err == nil; i++ {
			if h.done[i].Status != verbs.Success {
				err = h.done[i].Err()
			}
		}
		if err == nil && spins%64 == 0 {
			err = ctx.Err()
		}
		if n > 0 || err != nil {
			return h.done[:n], err
		}
	}
}

// serve keeps a host's device going, as a program that polls would, and hands on its completions until told to stop.
func (h *host) serve(stop context.Context, each func(*verbs.Completion) error) error {
	for {
		done, err := h.poll(stop)
		for i := 0; i < len(done) && err == nil; i++ {
			err = each(&done[i])
		}
		if stop.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

var errWrongData = errors.New("the data arrived wrong")

// got checks that the first n bytes of the peer's source have arrived.
func (h *host) got(peer *host, n int) error {
	data := make([]byte, n)
	if _, err := h.target.ReadAt(data, 0); err != nil {
		return err
	}
	if !bytes.Equal(data, peer.source.Bytes()[:n]) {
		return errWrongData
	}
	return nil
}

// drive runs the first host's work while the second serves it, and returns how long that took.
func (p *pair) drive(ctx context.Context, work func(context.Context) error, each func(*verbs.Completion) error) (took time.Duration, err error) {
	serving, stop := context.WithCancel(ctx)
	defer stop()
	err = together(ctx, func(ctx context.Context) error {
		defer stop()
		start := time.Now()
		err := work(ctx)
		took = time.Since(start)
		return err
	}, func(context.Context) error { return p.b.serve(serving, each) })
	return took, err
}
