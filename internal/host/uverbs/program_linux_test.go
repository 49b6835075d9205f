package uverbs

import (
	"encoding/binary"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/devfile/devfiletest"
	"github.com/softrdma/softrdma/internal/host/hang"
	"github.com/softrdma/softrdma/roce"
)

// Where a program keeps things in its memory.
const commandAt, responseAt, sourceAt, targetAt = 0x1000, 0x3000, 0x4000, 0x8000

// A program does what libibverbs and the provider would, on a device in virtual time.
type program struct {
	devfiletest.Caller
	t       testing.TB
	network *emu.Network
	context *Context
	page    uint32

	key         uint32
	cq          *cq
	left, right *qp
}

func (p *program) Memory() roce.Memory   { return p }
func (p *program) Page() uint32          { return p.page }
func (p *program) Rights() Rights        { return Rights{IPCLock: true} }
func (p *program) Watch(uint64)          {}
func (p *program) Process() hang.Process { return nil }

func (p *program) CheckMapped(addr, length uint64, _ bool) error {
	if p.Slice(addr, length) == nil {
		return syscall.EFAULT
	}
	return nil
}

func (p *program) Read(segments []roce.Segment) int  { return each(segments, p.CopyIn) }
func (p *program) Write(segments []roce.Segment) int { return each(segments, p.CopyOut) }

func each(segments []roce.Segment, move func(uint64, []byte) error) int {
	for i, s := range segments {
		if move(s.Addr, s.Data) != nil {
			return i
		}
	}
	return len(segments)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDevice(t testing.TB) (*Device, *emu.Network) { return newAdapter(t, nil) }

func newAdapter(t testing.TB, p *profile.Profile) (*Device, *emu.Network) {
	network, err := emu.New(emu.Config{Seed: 1})
	must(t, err)
	link, err := network.Link()
	must(t, err)
	d, err := Open(link, Config{Profile: p, Report: func(diag.Diagnostic) {}})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d, network
}

// newProgram opens the device, and connects two QPs that share a CQ and a region.
func newProgram(t testing.TB, d *Device, network *emu.Network) *program {
	p := &program{t: t, network: network}
	t.Cleanup(func() {
		d.nic.Lock() // the race detector cannot see that the last close orders what follows it
		defer d.nic.Unlock()
		p.Exit()
	})
	page, err := d.OpenPage()
	must(t, err)
	defer page.Close() // the context keeps it
	must(t, binary.Read(page, binary.NativeEndian, &p.page))
	file, err := d.Open(devfile.Owner{Name: "test"}, p.page)
	must(t, err)
	p.Files = []*os.File{file}
	id, err := p.Lookup(0)
	must(t, err)
	p.context = d.Context(id)

	ask[getContextResponse](p, getContext, uint64(0))
	pd := ask[handleOnly](p, 3, uint64(0)).Handle
	channel := ask[handleOnly](p, 17, uint64(0)).Handle
	p.key = ask[regMRResponse](p, 9, regMR{Length: uint64(len(p.Bytes)), PD: pd, Access: 0x1f}).LKey
	cq := ask[createCQResponse](p, 18, createCQ{Attr: cqAttr{Size: 63, Channel: int32(channel)}}).Handle
	p.cq = p.context.page.cqs.Get(cq)
	for _, made := range []**qp{&p.left, &p.right} {
		attr := qpInitAttr{PD: pd, SendCQ: cq, RecvCQ: cq, Caps: qpCaps{3, 3, 2, 2, 0}, SignalAll: true, Type: 2}
		*made = p.context.page.qps.Get(ask[createQPResponse](p, 24, createQP{Attr: attr}).Handle)
	}
	p.connect(p.left, p.right)
	p.connect(p.right, p.left)
	return p
}

func (p *program) connect(qp, peer *qp) {
	m := modifyQP{
		Handle: qp.handle, Path: qpPath{DGID: p.context.device.Addr().As16(), Global: true, Port: 1, GIDIndex: uint8(p.context.device.profile.Get(profile.IPv4GID))},
		Attr: qpAttr{Port: 1, Access: 0xe, MTU: 3, DestQPN: peer.Number(), AckTimeout: 10, Retry: 1, InitiatorDepth: 1, ResponderResources: 1},
	}
	for _, mask := range []roce.AttrMask{
		roce.AttrPKeyIndex | roce.AttrPort | roce.AttrAccess,
		roce.AttrPath | roce.AttrMTU | roce.AttrDestQPN | roce.AttrRecvPSN | roce.AttrPeerReadDepth | roce.AttrMinRNRTimer,
		roce.AttrSendPSN | roce.AttrTimeout | roce.AttrRetryCount | roce.AttrRNRRetry | roce.AttrReadDepth,
	} {
		m.Attr.State, m.Mask = m.Attr.State+1, uint32(mask|roce.AttrState)
		ask[none](p, 26, m)
	}
}

// write frames a command in either form, with room for any response.
func (p *program) write(number uint32, body []byte) error {
	const room = 512
	body = append(body[:len(body):len(body)], make([]byte, -len(body)&7)...)
	head := devfile.Encode(writeHeader{number, uint16(len(body)+8) / 4, room / 4})
	if number&extendedForm != 0 {
		head = devfile.Encode(writeHeader{number, uint16(len(body)) / 8, room / 8})
		head = append(head, devfile.Encode(extendedHeader{Response: responseAt, DriverOutWords: 4})...)
	} else if commands[number].outSize > 0 && len(body) >= 8 {
		body = append(devfile.Encode(uint64(responseAt)), body[8:]...)
	}
	n := copy(p.Bytes[commandAt:responseAt], append(head, body...))
	return p.context.Write(p, commandAt, uint64(n))
}

// ask runs a command that must succeed.
func ask[Out, In any](p *program, number uint32, in In) *Out {
	p.t.Helper()
	must(p.t, p.write(number, devfile.Encode(in)))
	out, err := devfile.Load[Out](p, responseAt)
	must(p.t, err)
	return out
}

// post produces an entry as the provider does, and rings the doorbell.
func (p *program) post(qp *qp, to *ring, entry []byte) {
	index := to.producer.Load() & to.mask
	slot := to.slots[index<<to.shift:][:1<<to.shift]
	clear(slot)
	copy(slot, entry)
	to.producer.Store((index + 1) & to.mask)
	p.context.page.shared.Ring(qp.handle)
}

// writeRequest returns the entry for a WRITE from sourceAt to targetAt.
func (p *program) writeRequest(length uint32) []byte {
	entry, order := make([]byte, sendDataAt), binary.NativeEndian
	order.PutUint64(entry[sendDetailsAt:], targetAt)
	order.PutUint32(entry[sendDetailsAt+8:], p.key)
	order.PutUint32(entry[sendLengthAt:], length)
	order.PutUint32(entry[sendSpansAt:], 1)
	return append(entry, devfile.Encode(roce.Span{Addr: sourceAt, Length: length, Key: p.key})...)
}

// letWork lets the device work for a while.
func (p *program) letWork() {
	must(p.t, p.context.locked(func() error { return nil }))
	p.network.Advance(20 * time.Millisecond)
}

// poll consumes the CQ, and returns the status of each completion.
func (p *program) poll() (statuses []roce.Status) {
	p.letWork()
	r := &p.cq.ring
	for i := r.consumer.Load(); i != r.producer.Load(); i = (i + 1) & r.mask {
		statuses = append(statuses, roce.Status(binary.NativeEndian.Uint32(r.slots[i<<r.shift+8:])))
		r.consumer.Store((i + 1) & r.mask)
	}
	return statuses
}
