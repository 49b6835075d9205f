package conformance

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A bench is the agent of a lesser device, made of softrdma. Each call and reply passes through
// JSON. It fails a call, and its link drops a packet, that the declared device could not take.
type bench struct {
	protocol.Agent
	info     protocol.Info
	link     *lesserLink
	slowdown time.Duration // of the clock that it supplies

	qps map[protocol.Handle]*benchQP
}

type benchQP struct {
	number   uint32
	attr     verbs.QPAttr
	modified bool
	sent     map[wire.PSN]bool // its requests since it was last in RESET
}

func newBench(t *testing.T, slowdown float64, declare func(*protocol.Info)) *Target {
	own, peer, err := emulate(nil)
	if err != nil {
		t.Fatal(err)
	}
	own.link.SlowDown(slowdown)
	b := &bench{Agent: DeviceAgent(own.Device), slowdown: time.Duration(slowdown), qps: map[protocol.Handle]*benchQP{}}
	b.info, b.link = b.Agent.Info(), &lesserLink{peer, b}
	declare(&b.info)
	target, err := New(b, b.link)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { target.Close(); own.Close() })
	return target
}

func viaJSON[T any](from *T) (*T, error) {
	text, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	to := new(T)
	return to, json.Unmarshal(text, to)
}

func (b *bench) Info() protocol.Info { return b.info }

// A use says whether a call or a packet uses each of some abilities.
type use map[protocol.Ability]bool

func (b *bench) lacks(u use) protocol.Ability {
	for ability, used := range u {
		if used && !b.info.Has(ability) {
			return ability
		}
	}
	return ""
}

func (b *bench) Call(c *protocol.Call) (reply *protocol.Reply, err error) {
	if c, err = viaJSON(c); err != nil {
		return nil, err
	}
	switch problem := b.objection(c); {
	case problem != "":
		reply = &protocol.Reply{Error: problem}
	case c.Verb == protocol.Wait:
		// The network stops at each packet for the peer, and goes on once that has been read.
		reply = new(protocol.Reply)
		b.link.Wait(time.Duration(c.Duration) * b.slowdown)
	default:
		if reply, err = b.carryOut(c); err != nil {
			return nil, err
		}
	}
	reply.Time = protocol.Uint64(b.link.Info().Scheduler.Now() / b.slowdown)
	return viaJSON(reply)
}

func (b *bench) carryOut(c *protocol.Call) (*protocol.Reply, error) {
	for i := range c.Steps {
		step, qp := &c.Steps[i], b.qps[c.Object]
		if !b.info.Has(protocol.AckTimer) {
			step.Values.Timeout = 0
		}
		step.Apply(&qp.attr)
		if qp.modified = true; qp.attr.State == verbs.StateReset {
			clear(qp.sent)
		}
	}
	reply, err := b.Agent.Call(c)
	switch {
	case err != nil:
	case c.Verb == protocol.Reset:
		clear(b.qps)
	case c.Verb == protocol.CreateQP:
		b.qps[reply.Object] = &benchQP{number: reply.QPN, sent: map[wire.PSN]bool{}}
	case !b.info.Has(protocol.Events):
		reply.Events = nil
	}
	return reply, err
}

func (b *bench) objection(c *protocol.Call) string {
	qp, is := b.qps[c.Object], func(verbs ...protocol.Verb) bool { return slices.Contains(verbs, c.Verb) }
	lacking := b.lacks(use{
		protocol.Queries: is(protocol.Query), protocol.Solicited: is(protocol.Arm), protocol.Windows: is(protocol.AllocMW),
		protocol.SRQs: is(protocol.CreateSRQ), protocol.CQs: is(protocol.CreateCQ), protocol.Multicast: is(protocol.Attach),
		protocol.CM: is(protocol.Listen, protocol.Dial), protocol.Send: is(protocol.Message), protocol.Clock: is(protocol.Wait),
		protocol.UC:      c.QP != nil && wire.Transport(c.QP.Transport) == wire.UC,
		protocol.UD:      c.QP != nil && wire.Transport(c.QP.Transport) == wire.UD || c.App != nil && wire.Transport(c.App.Transport) == wire.UD,
		protocol.Regions: c.IOVA != 0 || c.OtherPD,
		protocol.States:  is(protocol.Close) && qp != nil || is(protocol.Modify) && (qp.modified || c.Steps[len(c.Steps)-1].Values.State != verbs.StateRTS),
		protocol.SQD:     slices.ContainsFunc(c.Steps, func(step protocol.Attr) bool { return step.Values.State == verbs.StateSQD }),
	})
	if w := c.Work; lacking == "" && is(protocol.PostSend) {
		lacking = b.lacks(use{
			abilityToPost[verbs.Op(w.Op)]: true, protocol.Inline: len(w.Inline) > 0, protocol.Immediate: w.Imm != nil,
			protocol.Fence: w.Fenced, protocol.Solicited: w.Solicited,
		})
	}
	switch {
	case lacking != "":
		return "the device lacks " + string(lacking)
	case is(protocol.CreateQP) && len(b.qps) == b.info.MaxQPs:
		return "too many QPs"
	case c.Work != nil && len(c.Work.Spans) > b.info.MaxSpans:
		return "too many spans"
	case slices.ContainsFunc(c.Steps, b.changesWhatIsFixed):
		return "a fixed attribute"
	}
	return ""
}

func (b *bench) changesWhatIsFixed(step protocol.Attr) bool {
	fixed := protocol.Attr{Values: b.info.Fixed.Values, Mask: b.info.Fixed.Mask & step.Mask}
	return len(fixed.Apply(&step.Values)) > 0
}

// A lesserLink is the peer's link to a bench's device.
type lesserLink struct {
	wire.Link
	bench *bench
}

// Send drops what the device could not take.
func (l *lesserLink) Send(packets [][]byte) error {
	return l.Link.Send(slices.DeleteFunc(packets, func(b []byte) bool {
		var p wire.Packet
		if p.Decode(b) != nil || p.DestQP == wire.ManagementQPN {
			return false
		}
		op := p.Opcode
		if op.Has(wire.IsResponse) {
			return !l.bench.info.Has(protocol.Acks)
		}
		return l.bench.lacks(use{
			protocol.ServeSend: op.Has(wire.IsSend), protocol.ServeWrite: op.Has(wire.IsWrite), protocol.ServeRead: op.Has(wire.IsRead),
			protocol.ServeAtomic: op.Has(wire.IsAtomic), protocol.ServeAtomicWrite: op.Has(wire.IsAtomicWrite), protocol.ServeFlush: op.Has(wire.IsFlush),
			protocol.Immediate: op.Has(wire.HasImm), protocol.Invalidate: op.Has(wire.HasIETH), protocol.EmptyRDMA: op.Has(wire.HasRETH) && p.RETH.Length == 0,
		}) != ""
	}))
}

// Receive hides the retries of a device that makes none, and acknowledges for a device that waits for no ACKs.
func (l *lesserLink) Receive(packets [][]byte) (int, error) {
	n, err := l.Link.Receive(packets)
	return len(slices.DeleteFunc(packets[:n], func(b []byte) (hidden bool) {
		var p wire.Packet
		if p.Decode(b) != nil || p.Opcode.Transport() != wire.RC || !p.Opcode.Has(wire.IsRequest) {
			return false
		}
		for _, qp := range l.bench.qps {
			if qp.attr.DestQPN != p.DestQP {
				continue
			}
			hidden, qp.sent[p.PSN] = qp.sent[p.PSN] && !l.bench.info.Has(protocol.Retry), true
			if !l.bench.info.Has(protocol.Acks) {
				ack := wire.Packet{IP: wire.IP{Src: p.Dst, Dst: p.Src, HopLimit: 64}}
				ack.BTH, ack.AETH.Syndrome = wire.BTH{Opcode: wire.RCAck, PKey: wire.DefaultPKey, DestQP: qp.number, PSN: p.PSN}, wire.Ack
				_ = l.Link.Send([][]byte{ack.Append(nil)}) // a request that does not complete fails its case
			}
		}
		return hidden
	})), err
}
