package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/base/inside"
	"github.com/softrdma/softrdma/verbs"
)

const (
	messageSize = 256 << 10
	maxDuration = 10 * time.Second
)

// An experiment has several devices move data into one, all starting at once.
type experiment struct {
	senders  int
	messages int // of each sender
	network  emu.Config
	timeout  time.Duration
	interval time.Duration // between samples
	read     bool          // the receiver fetches the data
}

// A sample is the state of the receiver's port at one time.
type sample struct {
	at      time.Duration
	queued  int    // bytes
	useful  uint64 // bytes that have been accepted
	dropped uint64 // packets
}

// An outcome is what an experiment measured.
type outcome struct {
	samples  []sample
	finished []time.Duration // each sender's last completion, from the earliest
	cnps     uint64
}

func (o *outcome) last() sample { return o.samples[len(o.samples)-1] }

// medianQueue returns the bytes that a packet typically finds ahead of it.
func (o *outcome) medianQueue() int {
	samples := slices.SortedFunc(slices.Values(o.samples), func(a, b sample) int { return a.queued - b.queued })
	return samples[len(samples)/2].queued
}

// A host is a device with one buffer.
type host struct {
	link   *emu.Link
	device *verbs.Device
	pd     *verbs.PD
	mr     *verbs.MR
}

func newHost(network *emu.Network) (h host, err error) {
	if h.link, err = network.Link(); err != nil {
		return h, err
	}
	if h.device, err = verbs.Open(h.link, nil); err != nil {
		return h, err
	}
	if h.pd, err = h.device.AllocPD(); err != nil {
		return h, err
	}
	h.mr, err = h.pd.Register(make([]byte, messageSize), verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead)
	return h, err
}

func (h host) newQP(depth int) (*verbs.QP, error) {
	cq, err := h.device.CreateCQ(depth)
	if err != nil {
		return nil, err
	}
	return h.pd.CreateQP(verbs.QPConfig{SendCQ: cq, SendDepth: depth})
}

// start connects a new sender and posts all its work. The CQ gets an event when that has ended.
func (e *experiment) start(network *emu.Network, receiver host) (*verbs.CQ, error) {
	sender, err := newHost(network)
	if err != nil {
		return nil, err
	}
	requester, responder := sender, receiver
	request := verbs.Write(sender.mr.All(), receiver.mr.Remote(0))
	if e.read {
		requester, responder, request = receiver, sender, verbs.Read(receiver.mr.All(), sender.mr.Remote(0))
	}
	a, errA := requester.newQP(e.messages)
	b, errB := responder.newQP(1)
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	options, cq := &verbs.ConnectOptions{Timeout: e.timeout}, a.Config().SendCQ
	if err := errors.Join(a.Connect(b.Endpoint(), options), b.Connect(a.Endpoint(), options), cq.Arm(false)); err != nil {
		return nil, err
	}
	_, err = a.PostSend(append(slices.Repeat([]verbs.SendRequest{request.Unsignaled()}, e.messages-1), request)...)
	return cq, err
}

func (e *experiment) run() (*outcome, error) {
	network, err := emu.New(e.network)
	if err != nil {
		return nil, err
	}
	receiver, err := newHost(network)
	if err != nil {
		return nil, err
	}
	busy := make([]*verbs.CQ, e.senders)
	for i := range busy {
		if busy[i], err = e.start(network, receiver); err != nil {
			return nil, err
		}
	}
	o := &outcome{samples: make([]sample, 1)}
	for len(busy) > 0 && err == nil {
		if network.Advance(e.interval); network.Now() > maxDuration {
			return nil, fmt.Errorf("%d senders have not finished after %v", len(busy), maxDuration)
		}
		var counters verbs.Counters
		counters, err = receiver.device.Counters()
		port := receiver.link.Stats()
		o.samples, o.cnps = append(o.samples, sample{network.Now(), port.Queued, counters.BytesReceived, port.Dropped}), counters.CNPsSent
		busy = slices.DeleteFunc(busy, func(cq *verbs.CQ) bool {
			// An empty poll of the CQ itself would move the clock.
			if notified, _ := inside.Of(cq).PollEvent(); !notified {
				return false
			}
			_, failure := cq.Next(context.Background())
			err, o.finished = errors.Join(err, failure), append(o.finished, network.Now())
			return true
		})
	}
	return o, err
}
