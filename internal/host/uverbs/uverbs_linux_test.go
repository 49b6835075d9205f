package uverbs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

func (p *program) checkTransfer() {
	p.t.Helper()
	text := bytes.Repeat([]byte("remote "), 500)
	copy(p.Bytes[sourceAt:], text)
	p.post(p.left, &p.left.sends, p.writeRequest(uint32(len(text))))
	if got := p.poll(); !slices.Equal(got, []roce.Status{roce.Success}) || !bytes.HasPrefix(p.Bytes[targetAt:], text) {
		p.t.Fatalf("a WRITE ended in %v, leaving %.20q", got, p.Bytes[targetAt:])
	}
}

func TestDamagedRequestFailsInItsTurn(t *testing.T) {
	for name, damage := range map[string]func([]byte){
		"opcode": func(entry []byte) { entry[sendOpAt+1] = 1 },
		"SGEs":   func(entry []byte) { entry[sendSpansAt] = 3 },
		"inline": func(entry []byte) { entry[sendFlagsAt], entry[sendLengthAt+3] = byte(roce.Inline), 0xff },
	} {
		t.Run(name, func(t *testing.T) {
			d, network := newDevice(t)
			p := newProgram(t, d, network)
			bad := p.writeRequest(8)
			damage(bad)
			for _, entry := range [][]byte{p.writeRequest(8), bad, p.writeRequest(8)} {
				p.post(p.left, &p.left.sends, entry)
			}
			if got, want := p.poll(), []roce.Status{roce.Success, roce.LocalQPError, roce.Flushed}; !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestAFlushHasTheLengthOfItsEntry(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	entry := make([]byte, sendDataAt)
	binary.NativeEndian.PutUint32(entry[sendOpAt:], uint32(roce.RequestFlush))
	binary.NativeEndian.PutUint32(entry[sendLengthAt:], 90)
	var r roce.SendRequest
	if err := p.left.readSend(&r, entry); err != nil || r.FlushLength != 90 {
		t.Errorf("got the length %d and the error %v, want 90", r.FlushLength, err)
	}
}

func TestPathMTUIsExplainedAsACode(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	for _, code := range []uint8{6, 255} {
		err := p.write(26, devfile.Encode(modifyQP{Handle: p.left.handle, Mask: uint32(roce.AttrMTU), Attr: qpAttr{MTU: code}}))
		if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "IBV_MTU_256") {
			t.Errorf("path_mtu %d: %v", code, err)
		}
	}
}

func TestHandlesBelongToOneContext(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	file, err := d.Open(devfile.Owner{Name: "second"}, p.page)
	must(t, err)
	second := &program{t: t, page: p.page}
	second.Files = append(second.Files, file)
	defer second.Exit()
	id, err := second.Lookup(0)
	must(t, err)
	second.context = d.Context(id)
	for number, handle := range map[uint32]uint32{27: p.left.handle, 20: p.cq.handle} {
		if err := second.write(number, devfile.Encode(handleQuery{Handle: handle})); !errors.Is(err, syscall.ENOENT) {
			t.Errorf("command %d on another context's object: %v", number, err)
		}
	}
	p.checkTransfer()
}

func TestRingsAreRecycled(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	var used uint64
	for i := range 10 {
		handle := ask[createCQResponse](p, 18, createCQ{Attr: cqAttr{Size: 1000, Channel: -1}}).Handle
		if r := &p.context.page.cqs.Get(handle).ring; r.producer.Swap(7) != 0 {
			t.Fatal("a new ring is not empty")
		}
		ask[destroyCQResponse](p, 20, handleQuery{Handle: handle})
		if i > 0 && uint64(len(p.context.arena.unused.memory)) != used {
			t.Fatalf("the unused part of the arena shrank from %d to %d bytes", used, uint64(len(p.context.arena.unused.memory)))
		}
		used = uint64(len(p.context.arena.unused.memory))
	}
}

func TestRequestsAllocateNothing(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	entry := p.writeRequest(3000)
	allocations := testing.AllocsPerRun(100, func() {
		p.post(p.left, &p.left.sends, entry)
		p.letWork()
		p.cq.ring.consumer.Store(p.cq.ring.next)
	})
	if allocations > 0 || p.left.Query().SendPSN != 101*3 {
		t.Errorf("%v allocations for a request, ending at PSN %v", allocations, p.left.Query().SendPSN)
	}
}

// The actions of a fuzzed program. Each is a kind, a choice, a length and that many bytes.
const (
	fuzzCommand = iota
	fuzzWrite
	fuzzIoctl
	fuzzSend
	fuzzReceive
	fuzzIndex
	fuzzKinds
)

func action(kind, choice byte, data []byte) []byte {
	return append([]byte{kind, choice, byte(len(data))}, data...)
}

// FuzzProgram lets one program do anything to its commands and rings. Another must not notice, and
// all that the first held must go with it.
func FuzzProgram(f *testing.F) {
	numbers := slices.Sorted(maps.Keys(commands))
	for i, number := range numbers {
		f.Add(action(fuzzCommand, byte(i), bytes.Repeat([]byte{1, 0, 0, 0}, commands[number].inSize/4+2)))
	}
	command := func(number uint32, body []byte) []byte {
		return action(fuzzCommand, byte(slices.Index(numbers, number)), body)
	}
	f.Add(slices.Concat(
		command(32, devfile.Encode(createSRQ{PD: 1, Attr: srqAttr{4, 1, 0}})),
		command(24, devfile.Encode(createQP{Attr: qpInitAttr{PD: 1, SendCQ: 1, RecvCQ: 1, SRQ: 1, HasSRQ: true, Type: 4}})),
		command(30, devfile.Encode(multicast{GID: netip.MustParseAddr("239.1.1.1").As16(), Handle: 3})),
		command(33, append(devfile.Encode(modifySRQ{1, 3, 9, 2}), devfile.Encode(uint64(responseAt))...)),
		command(14, devfile.Encode(allocMW{PD: 1, Type: 2})),
	))
	for op := range byte(16) {
		f.Add(slices.Concat(action(fuzzReceive, 1, nil), action(fuzzSend, 0, []byte{sendOpAt, op}), action(fuzzIndex, op, []byte{9})))
	}
	for method := range methods {
		f.Add(action(fuzzIoctl, 0, slices.Concat(
			devfile.Encode(ioctlHeader{Length: 24 + 32, Object: method[0], Method: method[1], Attrs: 2}),
			devfile.Encode([2]ioctlAttr{{ID: 0, Length: 8, Data: 1}, {ID: 2, Length: 64, Data: 3}}))))
	}
	f.Add(action(fuzzWrite, 0, devfile.Encode([4]uint32{3, 0x10004, responseAt})))

	f.Fuzz(func(t *testing.T, script []byte) {
		d, network := newAdapter(t, []*profile.Profile{nil, profile.Named("connectx")}[len(script)%2])
		p, bystander := newProgram(t, d, network), newProgram(t, d, network)
		for len(script) >= 3 {
			data := script[3:min(len(script), 3+int(script[2]))]
			p.act(script[0]%fuzzKinds, script[1], data, numbers)
			p.letWork()
			script = script[3+len(data):]
		}
		bystander.checkTransfer()
		d.nic.Lock()
		defer d.nic.Unlock()
		if p.context.close(func() {}); len(d.nic.Engine().QPs()) != 2 {
			t.Errorf("%d QPs are left, want the bystander's 2", len(d.nic.Engine().QPs()))
		}
	})
}

// act ignores errors: any is a fair answer.
func (p *program) act(kind, choice byte, data []byte, numbers []uint32) {
	qp := p.context.page.qps.Get(uint32(choice%4) + 1)
	// patched takes data as pairs of an offset and a value.
	patched := func(entry []byte) []byte {
		for ; len(data) >= 2; data = data[2:] {
			entry[int(data[0])%len(entry)] = data[1]
		}
		return entry
	}
	copy(p.Bytes[commandAt:], data)
	switch {
	case kind == fuzzCommand:
		_ = p.write(numbers[int(choice)%len(numbers)], data)
	case kind == fuzzWrite:
		_ = p.context.Write(p, commandAt, uint64(len(data)))
	case kind == fuzzIoctl:
		_ = p.context.Ioctl(p, commandAt)
	case qp == nil:
	case kind == fuzzSend:
		p.post(qp, &qp.sends, patched(p.writeRequest(8)))
	case kind == fuzzReceive && qp.receives.slots != nil:
		entry := append(make([]byte, recvDataAt), devfile.Encode(roce.Span{Addr: targetAt, Length: 99, Key: p.key})...)
		entry[recvSpansAt] = 1
		p.post(qp, &qp.receives.ring, patched(entry))
	case kind == fuzzIndex:
		if r := []*ring{&qp.sends, &qp.receives.ring, &qp.sendCQ.ring}[choice/4%3]; r.slots != nil {
			var indexes [8]byte
			copy(indexes[:], data)
			r.producer.Store(binary.NativeEndian.Uint32(indexes[:]))
			r.consumer.Store(binary.NativeEndian.Uint32(indexes[4:]))
			p.context.page.shared.Ring(qp.handle)
		}
	}
}

func TestAClosingContextLetsOthersWork(t *testing.T) {
	d, network := newDevice(t)
	p, bystander := newProgram(t, d, network), newProgram(t, d, network)
	for range 3 * closeBatch {
		ask[createQPResponse](p, 24, createQP{Attr: qpInitAttr{PD: 1, SendCQ: p.cq.handle, RecvCQ: p.cq.handle, Type: 2}})
	}
	pauses := 0
	d.nic.Lock()
	defer d.nic.Unlock()
	p.context.close(func() {
		pauses++
		d.nic.Unlock()
		defer d.nic.Lock()
		bystander.checkTransfer()
	})
	if left := len(d.nic.Engine().QPs()); pauses != 3 || left != 2 {
		t.Errorf("%d pauses and %d QPs left, want 3 and the bystander's 2", pauses, left)
	}
}

func TestOnlyAProfileSharesALimitBetweenPrograms(t *testing.T) {
	const allocPD = 3
	for p, want := range map[*profile.Profile]error{profile.Default(): nil, profile.Named("connectx"): syscall.ENOMEM} {
		d, network := newAdapter(t, p.Capped(profile.PDs, 2))
		first := newProgram(t, d, network)
		newProgram(t, d, network)
		body := binary.NativeEndian.AppendUint64(nil, responseAt)
		if err := first.write(allocPD, body); !errors.Is(err, want) {
			t.Errorf("%v: a third PD gave %v, want %v", p, err, want)
		}
		if err := first.write(allocPD, body); !errors.Is(err, syscall.ENOMEM) {
			t.Errorf("%v: a PD beyond one program's limit gave %v", p, err)
		}
	}
}
