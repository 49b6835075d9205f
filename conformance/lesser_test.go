package conformance

import (
	"context"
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

func (b *bench) Call(ctx context.Context, c *protocol.Call) (reply *protocol.Reply, err error) {
	if c, err = viaJSON(c); err != nil {
		return nil, err
	}
	switch problem := b.objection(c); {
	case problem != "":
		reply = &protocol.Reply{Error: problem}
	case c.Verb == protocol.VerbWait:
		// The network stops at each packet for the peer, and goes on once that has been read.
		reply = new(protocol.Reply)
		b.link.Wait(time.Duration(c.Duration) * b.slowdown)
	default:
		if reply, err = b.carryOut(ctx, c); err != nil {
			return nil, err
		}
	}
	reply.Time = protocol.Duration(b.link.Info().Scheduler.Now() / b.slowdown)
	return viaJSON(reply)
}

func (b *bench) carryOut(ctx context.Context, c *protocol.Call) (*protocol.Reply, error) {
	for i := range c.Steps {
		step, qp := &c.Steps[i], b.qps[c.Object]
		if !b.info.Has(protocol.HasAckTimer) {
			step.Values.Timeout = 0
		}
		step.Apply(&qp.attr)
		if qp.modified = true; qp.attr.State == verbs.StateReset {
			clear(qp.sent)
		}
	}
	reply, err := b.Agent.Call(ctx, c)
	switch {
	case err != nil:
	case c.Verb == protocol.VerbReset:
		clear(b.qps)
	case c.Verb == protocol.VerbCreateQP:
		b.qps[reply.Object] = &benchQP{number: reply.QPN, sent: map[wire.PSN]bool{}}
	case !b.info.Has(protocol.HasEvents):
		reply.Events = nil
	}
	return reply, err
}

func (b *bench) objection(c *protocol.Call) string {
	qp, is := b.qps[c.Object], func(verbs ...protocol.Verb) bool { return slices.Contains(verbs, c.Verb) }
	lacking := b.lacks(use{
		protocol.CanQuery: is(protocol.VerbQuery), protocol.HasSolicited: is(protocol.VerbArm), protocol.HasWindows: is(protocol.VerbAllocMW),
		protocol.HasSRQs: is(protocol.VerbCreateSRQ), protocol.HasCQs: is(protocol.VerbCreateCQ), protocol.HasMulticast: is(protocol.VerbAttach),
		protocol.HasCM: is(protocol.VerbListen, protocol.VerbDial), protocol.CanSend: is(protocol.VerbMessage), protocol.HasClock: is(protocol.VerbWait),
		protocol.HasUC:      c.QP != nil && wire.Transport(c.QP.Transport) == wire.UC,
		protocol.HasUD:      c.QP != nil && wire.Transport(c.QP.Transport) == wire.UD || c.App != nil && wire.Transport(c.App.Transport) == wire.UD,
		protocol.HasRegions: c.IOVA != 0 || c.OtherPD,
		protocol.HasStates:  is(protocol.VerbClose) && qp != nil || is(protocol.VerbModify) && (qp.modified || c.Steps[len(c.Steps)-1].Values.State != verbs.StateRTS),
		protocol.HasSQD:     slices.ContainsFunc(c.Steps, func(step protocol.Attr) bool { return step.Values.State == verbs.StateSQD }),
	})
	if w := c.Work; lacking == "" && is(protocol.VerbPostSend) {
		lacking = b.lacks(use{
			abilityToPost[verbs.Op(w.Op)]: true, protocol.HasInline: len(w.Inline) > 0, protocol.HasImmediate: w.Imm != nil,
			protocol.CanFence: w.Fenced, protocol.HasSolicited: w.Solicited,
		})
	}
	switch {
	case lacking != "":
		return "the device lacks " + string(lacking)
	case is(protocol.VerbCreateQP) && len(b.qps) == b.info.MaxQPs:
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
			return !l.bench.info.Has(protocol.HasAcks)
		}
		return l.bench.lacks(use{
			protocol.CanServeSend: op.Has(wire.IsSend), protocol.CanServeWrite: op.Has(wire.IsWrite), protocol.CanServeRead: op.Has(wire.IsRead),
			protocol.CanServeAtomic: op.Has(wire.IsAtomic), protocol.CanServeAtomicWrite: op.Has(wire.IsAtomicWrite), protocol.CanServeFlush: op.Has(wire.IsFlush),
			protocol.HasImmediate: op.Has(wire.HasImm), protocol.CanInvalidate: op.Has(wire.HasIETH), protocol.HasEmptyRDMA: op.Has(wire.HasRETH) && p.RETH.Length == 0,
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
			hidden, qp.sent[p.PSN] = qp.sent[p.PSN] && !l.bench.info.Has(protocol.CanRetry), true
			if !l.bench.info.Has(protocol.HasAcks) {
				ack := wire.Packet{IP: wire.IP{Src: p.Dst, Dst: p.Src, HopLimit: 64}}
				ack.BTH, ack.AETH.Syndrome = wire.BTH{Opcode: wire.RCAck, PKey: wire.DefaultPKey, DestQP: qp.number, PSN: p.PSN}, wire.Ack
				_ = l.Link.Send([][]byte{ack.Append(nil)}) // a request that does not complete fails its case
			}
		}
		return hidden
	})), err
}
