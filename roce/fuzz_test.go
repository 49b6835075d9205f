package roce_test

import (
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// The victim's memory is a row of areas, each of which has its own key.
const (
	areaLen = 2048
	iova    = 0x7000_0000

	sendArea    = 0 // the source of its own requests
	landingArea = 1 // its receives and the results of its READs
	windowArea  = 2 // open only through a window on its first half
	closingArea = 3 // closed when the script says so
	foreignArea = 4 // of another PD

)

var (
	areaRights = []roce.Access{
		sendArea: 0, landingArea: roce.LocalWrite, windowArea: roce.LocalWrite | roce.WindowBind, closingArea: everything, foreignArea: everything,
		everything | roce.FlushGlobal, roce.RemoteRead, roce.LocalWrite | roce.RemoteWrite, roce.LocalWrite | roce.RemoteAtomic,
	}
	victimAddr, peerAddr = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	groupAddr            = netip.MustParseAddr("239.18.0.1")
)

// A permit is what a key opens.
type permit struct {
	key         uint32
	from, limit uint64
	rights      roce.Access
}

// A victim is a device with live QPs, played upon by a script. Its memory fails
// the test on any access that neither its application nor a valid key has asked for.
type victim struct {
	t       testing.TB
	script  []byte
	now     time.Duration
	device  *roce.Device
	qps     []*roce.QP
	regions []*roce.MR
	permits []permit // one for each area
	window  *roce.MW

	mayRead, mayWrite []bool
	receives          int
}

func (v *victim) next() int {
	if len(v.script) == 0 {
		return 0
	}
	b := v.script[0]
	v.script = v.script[1:]
	return int(b)
}

func choose[T any](v *victim, choices ...T) T { return choices[v.next()%len(choices)] }

func (v *victim) access(verb string, allowed []bool, segments []roce.Segment) int {
	for _, s := range segments {
		for at := s.Addr; at < s.Addr+uint64(len(s.Data)); at++ {
			if at >= uint64(len(allowed)) || !allowed[at] {
				v.t.Fatalf("the device %s byte %d of area %d without a valid key", verb, at%areaLen, at/areaLen)
			}
		}
	}
	return len(segments)
}

func (v *victim) Read(s []roce.Segment) int  { return v.access("reads", v.mayRead, s) }
func (v *victim) Write(s []roce.Segment) int { return v.access("writes", v.mayWrite, s) }
func (v *victim) Push(*roce.Completion) bool { return true }
func (v *victim) Publish()                   {}
func (v *victim) Len() int                   { return v.receives }

func (v *victim) Take(r *roce.RecvRequest) bool {
	if v.receives == 0 {
		return false
	}
	v.receives--
	*r = roce.RecvRequest{Spans: append(r.Spans[:0], v.span(landingArea, 0, 300), v.span(landingArea, 400, 400))}
	return true
}

func (v *victim) span(area, offset, length int) roce.Span {
	return roce.Span{Addr: uint64(iova + area*areaLen + offset), Length: uint32(length), Key: v.regions[area].Key()}
}

func mark(bytes []bool, value bool) {
	for i := range bytes {
		bytes[i] = value
	}
}

func newVictim(t testing.TB) *victim {
	size := len(areaRights) * areaLen
	v := &victim{t: t, mayRead: make([]bool, size), mayWrite: make([]bool, size), receives: 4}
	link := wire.LinkInfo{Addrs: []netip.Addr{victimAddr}, MTU: 1500, Window: 4096}
	v.device = valid(roce.NewDevice(roce.Config{Link: link, Random: rand.NewPCG(1, 2).Uint64}))
	pd := v.device.AllocPD()
	for area, rights := range areaRights {
		from, owner := uint64(area*areaLen), pd
		if area == foreignArea {
			owner = v.device.AllocPD()
		}
		mr := valid(owner.Register(roce.Region{Memory: v, Addr: from, Length: areaLen, IOVA: iova + from, Access: rights}))
		v.regions, v.permits = append(v.regions, mr), append(v.permits, permit{mr.Key(), from, from + areaLen, rights})
	}
	v.permits[foreignArea].rights = 0
	mark(v.mayRead[sendArea*areaLen:][:1000], true)
	mark(v.mayWrite[landingArea*areaLen:][:300], true)
	mark(v.mayWrite[landingArea*areaLen+400:][:400], true)
	mark(v.mayWrite[landingArea*areaLen+1024:][:1000], true)

	srq := pd.CreateSRQ(v, nil)
	for i, transport := range []wire.Transport{wire.RC, wire.RC, wire.UC, wire.UD} {
		config := roce.QPConfig{Transport: transport, SendDepth: 8, SendSpans: 1, SendSink: v, RecvSink: v, Receives: v, Explain: func(string) {}}
		if i == 1 {
			config.SRQ = srq
		}
		v.qps = append(v.qps, valid(pd.CreateQP(config)))
		v.connect(v.qps[i])
	}
	valid(v.qps[3].AttachMulticast(groupAddr))

	v.window = valid(pd.AllocMW(roce.WindowType2))
	p := &v.permits[windowArea]
	check(v.qps[0].PostSend(&roce.SendRequest{Op: roce.RequestBind, Bind: roce.Bind{
		Window: v.window.Key(), Tag: 9, Region: p.key, Addr: iova + p.from, Length: areaLen / 2, Access: everything,
	}}))
	v.step()
	p.key, p.limit, p.rights = v.window.Key(), p.from+areaLen/2, everything
	return v
}

func (v *victim) connect(qp *roce.QP) {
	a := roce.QPAttr{
		Port: 1, Access: everything | roce.FlushGlobal, QKey: 7, Path: roce.Path{Dst: peerAddr}, MTU: 256, DestQPN: 0x99,
		SendPSN: wire.MaxPSN - 3, RecvPSN: wire.MaxPSN - 3, Timeout: 8, RetryCount: 3, RNRRetry: 3, MinRNRTimer: 1, ReadDepth: 2, PeerReadDepth: 2,
	}
	masks := []roce.AttrMask{0, roce.AttrPort | roce.AttrPKeyIndex | roce.AttrQKey, 0, roce.AttrSendPSN}
	if qp.Transport() != wire.UD {
		masks[roce.StateInit] ^= roce.AttrQKey | roce.AttrAccess
		masks[roce.StateRTR] = roce.AttrPath | roce.AttrMTU | roce.AttrDestQPN | roce.AttrRecvPSN
	}
	if qp.Transport() == wire.RC {
		masks[roce.StateRTR] |= roce.AttrPeerReadDepth | roce.AttrMinRNRTimer
		masks[roce.StateRTS] |= roce.AttrTimeout | roce.AttrRetryCount | roce.AttrRNRRetry | roce.AttrReadDepth
	}
	for state, mask := range masks {
		a.State = roce.State(state)
		check(qp.Modify(a, mask|roce.AttrState))
	}
}

// forge makes a packet whose fields are mostly near what the QP would accept.
func (v *victim) forge(qp *roce.QP) []byte {
	p := wire.Packet{IP: wire.IP{Src: peerAddr, Dst: victimAddr}}
	p.BTH = wire.BTH{Opcode: wire.Opcode(v.next()&0x1f) | wire.Opcode(qp.Transport())<<5, PKey: wire.DefaultPKey, DestQP: qp.Number()}
	switch v.next() % 16 {
	case 1:
		p.Opcode = wire.CNP
	case 2:
		p.TrafficClass = wire.ECNCongested
	case 3:
		p.Dst, p.DestQP = groupAddr, wire.MulticastQPN
	case 4, 5, 6:
		p.AckReq = true
	}
	if a := qp.Query(); p.Opcode.Has(wire.IsResponse) {
		p.PSN = a.SendPSN.Add(choose(v, -1, -2, -3, -4, -5, -6, -8, 0, 1<<23))
	} else {
		p.PSN = a.RecvPSN.Add(choose(v, 0, 0, 0, 0, 0, -1, -2, -3, -5, 1, 1<<23, 1<<23-1))
	}
	payload := choose[uint32](v, 0, 256, 256, 8, 44, 232, 260, 1024)
	if p.Opcode.Has(wire.HasPayload) || v.next() == 1 {
		p.Payload = make([]byte, payload)
	}
	permit := choose(v, v.permits...)
	permit.key ^= choose[uint32](v, 0, 0, 0, 0, 0, 0, 1, 0x100)
	addr := iova + choose(v, permit.from, permit.from+8, permit.from+4, permit.limit-8, permit.limit-256, permit.limit-7, permit.limit-255, permit.limit, permit.from-8, 1<<64-iova-8)
	p.RETH = wire.RETH{Addr: addr, RKey: permit.key, Length: choose(v, payload, payload, 300, 512, 1000, areaLen, areaLen+1, 1<<31, 1<<32-1)}
	p.AtomicETH, p.IETH, p.DETH.QKey = wire.AtomicETH{Addr: addr, RKey: permit.key}, permit.key, 7
	p.FETH.Placement = 1
	p.AETH.Syndrome = choose(v, wire.Ack, wire.Ack, wire.Ack, 0, wire.NakSequence, wire.RNRNak(1), wire.NakRemoteAccess, 0x40, 0x7f)
	packet := p.Append(nil)
	for v.next()%8 == 7 {
		packet[v.next()%len(packet)] ^= byte(v.next())
	}
	wire.Seal(packet)
	return packet
}

// admit opens the bytes that a packet has the key for.
func (v *victim) admit(packet []byte) {
	var p wire.Packet
	if p.Decode(packet) != nil {
		return
	}
	key, from, length, need := p.RETH.RKey, p.RETH.Addr-iova, uint64(p.RETH.Length), roce.RemoteWrite
	switch {
	case p.Opcode.Has(wire.HasAtomicETH):
		key, from, length, need = p.AtomicETH.RKey, p.AtomicETH.Addr-iova, 8, roce.RemoteAtomic
	case p.Opcode == wire.RCReadRequest:
		need = roce.RemoteRead
	case !p.Opcode.Has(wire.IsWrite | wire.IsAtomicWrite):
		return
	}
	for area, permit := range v.permits {
		inside := from >= permit.from && from <= permit.limit && length <= permit.limit-from
		if key != permit.key || permit.rights&need == 0 || !inside || area == windowArea && p.DestQP != v.qps[0].Number() {
			continue
		}
		if !p.Opcode.Has(wire.IsWrite) {
			mark(v.mayRead[from:][:length], true)
		}
		if need != roce.RemoteRead {
			mark(v.mayWrite[from:][:length], true)
		}
	}
}

func (v *victim) withdraw(area int) {
	v.permits[area].rights = 0
	mark(v.mayRead[area*areaLen:][:areaLen], false)
	mark(v.mayWrite[area*areaLen:][:areaLen], false)
}

// restart resets every QP, which ends all that earlier packets had opened.
func (v *victim) restart() {
	for _, qp := range v.qps {
		v.connect(qp)
	}
	mark(v.mayRead[windowArea*areaLen:], false)
	mark(v.mayWrite[windowArea*areaLen:], false)
}

func (v *victim) post(qp *roce.QP) {
	r := roce.SendRequest{Op: choose(v, roce.RequestSend, roce.RequestWrite, roce.RequestRead, roce.RequestRead, roce.RequestFetchAdd, roce.RequestFlush), FlushPlacement: 1}
	switch length := choose(v, 0, 44, 256, 300, 1000); r.Op {
	case roce.RequestRead:
		r.Spans = []roce.Span{v.span(landingArea, 1024, length)}
	case roce.RequestFetchAdd:
		r.Spans = []roce.Span{v.span(landingArea, 1024, 8)}
	default:
		r.Spans = []roce.Span{v.span(sendArea, 0, length)}
	}
	_ = qp.PostSend(&r) // the queue may be full, or the transport lack the operation
}

func (v *victim) step() {
	v.device.Commit()
	for _, packet := range v.device.Transmit(v.now) {
		var p wire.Packet
		if err := p.Decode(packet); err != nil || !p.Opcode.Known() || p.Dst != peerAddr || len(p.Payload) > 256 {
			v.t.Fatalf("the device sent %x (%v)", packet, err)
		}
	}
}

// play follows a script, and then demands that the device comes to rest.
func (v *victim) play(script []byte) {
	for v.script = script; len(v.script) > 0; {
		qp, action := v.qps[choose(v, 0, 0, 0, 1, 2, 3)], v.next()%32
		if action < 20 {
			packet := v.forge(qp)
			v.admit(packet)
			v.device.Receive(v.now, packet, roce.Intact)
			continue
		}
		v.device.Commit()
		switch action {
		case 20, 21, 22:
			v.post(qp)
		case 23:
			v.receives = v.next() % 8
		case 24:
			v.now += time.Duration(v.next()) * 20 * time.Microsecond
		case 25, 26:
			v.connect(qp)
		case 27:
			v.restart()
		case 28:
			if v.next() == 1 {
				check(v.regions[closingArea].Close())
				v.withdraw(closingArea)
			} else if v.next() == 1 {
				v.window.Close()
				v.withdraw(windowArea)
			}
		}
		if action != 20 && action != 28 {
			v.step()
		}
	}
	v.device.Commit()
	for steps := 0; v.device.Deadline() != wire.Never; steps++ {
		if steps > 5000 {
			v.t.Fatal("the device does not come to rest")
		}
		v.now = max(v.now, v.device.Deadline())
		v.step()
	}
}

func randomScript(seed byte, length int) []byte {
	script := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(script) // never fails
	return script
}

func FuzzLiveQPs(f *testing.F) {
	for seed := range byte(50) {
		f.Add(randomScript(seed, 400))
	}
	f.Fuzz(func(t *testing.T, script []byte) { newVictim(t).play(script) })
}

func TestAFloodGainsNoAccessAndLeavesNoMemory(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for seed := range byte(200) {
		newVictim(t).play(randomScript(seed, 10000))
	}
	v, script := newVictim(t), randomScript(0, 1<<20)
	before := heap()
	v.play(script)
	counters := v.device.Counters()
	if grown := heap() - before; grown > 256<<10 {
		t.Errorf("%d packets left %d bytes behind", counters.Get(roce.PacketsReceived), grown)
	}
	for _, c := range []roce.Counter{roce.BytesReceived, roce.BytesSent, roce.Duplicates, roce.DropAccessDenied, roce.DropBadResponse} {
		if counters.Get(c) == 0 {
			t.Errorf("the flood never reached %v", c)
		}
	}
	runtime.KeepAlive(script)
}
