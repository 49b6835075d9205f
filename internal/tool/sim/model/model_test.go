package model

import (
	"bytes"
	"go/build"
	"strings"
	"testing"
)

// A bench lets a test play the engine, rightly or wrongly.
type bench struct {
	Model
	a, b   *End
	lastID uint64
}

func newBench(t Transport) *bench {
	x := new(bench)
	end := func(name string) *End {
		return x.NewEnd(EndConfig{Name: name, Transport: t, Retries: 1, Receives: new(Queue), Exposed: x.NewBuffer(16, 1), Initial: make([]byte, 16)})
	}
	x.a, x.b = end("a"), end("b")
	Pair(x.a, x.b)
	return x
}

func (x *bench) post(op Op, data string) *Request {
	x.lastID++
	r := &Request{ID: x.lastID, Op: op, Signaled: true, Size: len(data), Buffer: x.NewBuffer(len(data), 2), Operand: 1}
	if op == Send || op == Write {
		r.Data = []byte(data)
		r.Buffer.Store(r.Data)
	}
	x.a.Post(r)
	return r
}

func (x *bench) end(r *Request, status Status) {
	x.a.Completed(r.ID, status, r.Op, r.Size)
	x.Reconcile()
}

func (x *bench) receive() Receive {
	x.lastID++
	r := Receive{x.lastID, x.NewBuffer(8, 2)}
	x.b.Receives.Post(r)
	return r
}

func (x *bench) deliver(data string) {
	r := x.receive()
	r.Buffer.Store([]byte(data))
	x.b.Received(Arrival{ID: r.ID, Status: Success, Op: Send, Len: len(data)})
}

func (x *bench) exposed() []byte { return x.b.target.memory }

func TestVerdicts(t *testing.T) {
	const word = "12345678"
	for name, c := range map[string]struct {
		transport Transport
		play      func(*bench)
		want      string // "" if it is allowed
	}{
		"delivery":     {RC, func(x *bench) { r := x.post(Send, "one"); x.deliver("one"); x.end(r, Success); x.Finish() }, ""},
		"RC twice":     {RC, func(x *bench) { x.post(Send, "one"); x.deliver("one"); x.deliver("one") }, "not hold the next message"},
		"RC skips":     {RC, func(x *bench) { x.post(Send, "one"); x.post(Send, "two"); x.deliver("two") }, "not hold the next message"},
		"RC loses":     {RC, func(x *bench) { x.end(x.post(Send, "one"), Success); x.Finish() }, "never arrived"},
		"UC skips":     {UC, func(x *bench) { x.post(Send, "one"); x.post(Send, "two"); x.deliver("two") }, ""},
		"UC splices":   {UC, func(x *bench) { x.post(Send, "one"); x.post(Send, "two"); x.deliver("ono") }, "no whole message"},
		"UC twice":     {UC, func(x *bench) { x.post(Send, "one"); x.deliver("one"); x.deliver("one") }, "arrived twice"},
		"UC swaps":     {UC, func(x *bench) { x.post(Send, "1"); x.post(Send, "2"); x.deliver("2"); x.deliver("1") }, "out of order"},
		"UC loses":     {UC, func(x *bench) { x.receive(); x.end(x.post(Send, "one"), Success); x.Quiet() }, "was lost"},
		"no end":       {RC, func(x *bench) { x.post(Write, "one"); x.Finish() }, "never completed"},
		"two ends":     {RC, func(x *bench) { r := x.post(Write, ""); x.end(r, Success); x.end(r, Success) }, "not outstanding"},
		"overtaking":   {RC, func(x *bench) { x.post(Write, ""); x.end(x.post(Write, ""), Success) }, "completed before"},
		"wrong READ":   {RC, func(x *bench) { x.end(x.post(Read, word), Success) }, "wrong bytes"},
		"lost WRITE":   {RC, func(x *bench) { x.end(x.post(Write, "one"), Success); x.CheckMemory() }, "no run of"},
		"partial":      {RC, func(x *bench) { x.post(Write, "one"); copy(x.exposed(), "o"); x.CheckMemory() }, ""},
		"stray UC":     {UC, func(x *bench) { x.post(Write, "one"); copy(x.exposed(), "one!"); x.CheckMemory() }, "no WRITE put there"},
		"overflow":     {RC, func(x *bench) { r := x.post(Write, ""); r.Buffer.Memory[0]++; x.end(r, Success) }, "outside its target"},
		"late write":   {RC, func(x *bench) { r := x.post(Write, ""); x.end(r, Success); r.Buffer.Memory[0]++; x.Finish() }, "had it back"},
		"idle flush":   {RC, func(x *bench) { x.end(x.post(Write, ""), Flushed) }, "nothing justifies"},
		"early defeat": {RC, func(x *bench) { r := x.post(Write, ""); x.Harm(); x.end(r, NoAnswer) }, "nothing justifies"},
		"fair defeat":  {RC, func(x *bench) { r := x.post(Write, ""); x.Harm(); x.Harm(); x.end(r, NoAnswer) }, ""},
		"idle event":   {RC, func(x *bench) { x.b.Raised(AccessError); x.Reconcile() }, "nothing justifies"},
		"mutual end":   {RC, func(x *bench) { x.a.Ended("", false); x.b.Ended("", false); x.Reconcile() }, "nothing justifies"},
		"untold":       {RC, func(x *bench) { x.a.Established(); x.b.Leave(); x.Finish() }, "nothing says so"},
		"atomic twice": {RC, func(x *bench) {
			r := x.post(FetchAdd, word)
			r.apply(x.exposed())
			r.apply(x.exposed())
			r.Buffer.Store(bytes.Repeat([]byte{0}, 8))
			x.end(r, Success)
			x.CheckMemory()
		}, "each once"},
	} {
		x := newBench(c.transport)
		c.play(x)
		if err := x.Err(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestSharesNoCodeWithTheEngine(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, ".") {
			t.Errorf("the model imports %s", path)
		}
	}
}
