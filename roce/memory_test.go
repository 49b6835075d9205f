package roce_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/roce"
)

const page = 4096

// Three requests of four pages go in one batch, and memory fails within the second.
func TestAMemoryFaultFailsOneRequest(t *testing.T) {
	const good, flushed = roce.Success, roce.Flushed
	for name, c := range map[string]struct {
		op       roce.RequestOp
		remote   bool
		status   roce.Status
		receives []roce.Status
		events   []roce.EventKind
	}{
		"source of a WRITE": {op: roce.RequestWrite, status: roce.LocalProtectionError},
		"target of a READ":  {op: roce.RequestRead, status: roce.LocalProtectionError},
		"target of a WRITE": {roce.RequestWrite, true, roce.RemoteAccessError, []roce.Status{flushed, flushed, flushed}, []roce.EventKind{roce.EventQPAccessError}},
		"source of a READ":  {roce.RequestRead, true, roce.RemoteAccessError, []roce.Status{flushed, flushed, flushed}, []roce.EventKind{roce.EventQPAccessError}},
		"target of a SEND":  {roce.RequestSend, true, roce.RemoteOperationError, []roce.Status{good, roce.LocalProtectionError, flushed}, nil},
		"WRITE with immediate": {roce.RequestWriteImm, true, roce.RemoteAccessError,
			[]roce.Status{good, roce.LocalAccessError, flushed}, []roce.EventKind{roce.EventQPAccessError}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t)
			if a.badFrom = 6 * page; c.remote {
				a.badFrom, b.badFrom = b.badFrom, a.badFrom
			}
			for i := range uint64(3) {
				b.receives = append(b.receives, roce.RecvRequest{Spans: b.span(4*i*page, 4*page)})
				a.post(c.op, b, 4*i*page, 4*page)
			}
			run(a, b)
			a.ended(good, c.status, flushed)
			b.ended(c.receives...)
			if !slices.Equal(b.events, c.events) {
				t.Errorf("the responder raised %v, want %v", b.events, c.events)
			}
			if got := a.written + b.written; got != 6*page {
				t.Errorf("%d bytes were written, want those before the fault", got)
			}
		})
	}
}

func TestARegionClosedInMidReadIsNotTouched(t *testing.T) {
	a, b := newPair(t)
	a.post(roce.RequestRead, b, 0, 100*page)
	a.stepTo(b, 0)
	b.stepTo(a, 0)
	before := a.written
	ok(t, b.mr.Close())
	run(a, b)
	a.ended(roce.RemoteAccessError)
	if before == 0 || a.written != before {
		t.Errorf("%d bytes were read before the close and %d in all", before, a.written)
	}
}

func TestABrokenRequestFailsInItsTurn(t *testing.T) {
	a, b := newPair(t)
	a.post(roce.RequestWrite, b, 0, page)
	ok(t, a.qp.PostBroken(1, "garbage"))
	a.post(roce.RequestWrite, b, 0, page)
	run(a, b)
	a.ended(roce.Success, roce.LocalQPError, roce.Flushed)
}

func TestMessagesOf2GiB(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a million and a half packets")
	}
	a, b := newPair(t)
	b.receives = []roce.RecvRequest{{Spans: b.span(0, roce.MaxMessage)}}
	for _, op := range []roce.RequestOp{roce.RequestSend, roce.RequestWrite, roce.RequestRead} {
		a.post(op, b, 0, roce.MaxMessage)
	}
	run(a, b)
	a.ended(roce.Success, roce.Success, roce.Success)
	if a.written != roce.MaxMessage || b.written != 2*roce.MaxMessage || b.completions[0].Len != roce.MaxMessage {
		t.Errorf("%d bytes were read and %d written", a.written, b.written)
	}
	if err := a.qp.PostSend(&roce.SendRequest{Spans: a.span(0, roce.MaxMessage+1)}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a longer message gave %v", err)
	}
}

type sliceMemory []byte

func (sliceMemory) Read(segments []roce.Segment) int  { return len(segments) }
func (sliceMemory) Write(segments []roce.Segment) int { return len(segments) }

func TestMemoryMustBeComparable(t *testing.T) {
	a, _ := newPair(t)
	for _, memory := range []roce.Memory{sliceMemory{}, struct{ roce.Memory }{sliceMemory{}}} {
		if _, err := a.pd.Register(roce.Region{Memory: memory, Length: 8}); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%T gives %v, want EINVAL", memory, err)
		}
	}
	if _, err := a.pd.Register(roce.Region{Memory: new(sliceMemory), Length: 8}); err != nil {
		t.Error(err)
	}
}
