package nic

import (
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/internal/engine/cm"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

var here, there = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")

// A cable is a link whose far end is the test. It keeps each batch that was sent apart.
type cable struct {
	woken wake.Signal

	mu      sync.Mutex
	inbox   [][]byte
	batches [][]wire.Opcode
	deaf    bool // the background goroutine is slow to wake, as on a busy machine
	broken  error
}

func (c *cable) Info() wire.LinkInfo    { return wire.LinkInfo{Addrs: []netip.Addr{here}, MTU: 1500} }
func (c *cable) Join(netip.Addr) error  { return nil }
func (c *cable) Leave(netip.Addr) error { return nil }
func (c *cable) Close() error           { c.woken.Set(); return nil }

func (c *cable) Send(packets [][]byte) error {
	var batch []wire.Opcode
	for _, packet := range packets {
		var p wire.Packet
		if err := p.Decode(packet); err != nil {
			return err
		}
		batch = append(batch, p.Opcode)
	}
	if len(batch) > 0 {
		c.change(func() { c.batches = append(c.batches, batch) })
	}
	return nil
}

func (c *cable) Receive(packets [][]byte) (n int, err error) {
	c.change(func() {
		n, err = copy(packets, c.inbox), c.broken
		c.inbox = c.inbox[n:]
	})
	return n, err
}

func (c *cable) Wait(timeout time.Duration) {
	var expired <-chan time.Time
	if timeout != wire.Never {
		expired = time.After(timeout)
	}
	select {
	case <-c.woken:
	case <-expired:
	}
}

func (c *cable) Wake() {
	c.change(func() {
		if !c.deaf {
			c.woken.Set()
		}
	})
}

func (c *cable) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// A bench is a device in a synctest bubble, with one RC QP whose peer is the test.
type bench struct {
	*testing.T
	*NIC
	cable   *cable
	qp      *roce.QP
	peerPSN wire.PSN
	steps   atomic.Int32
	fatal   atomic.Bool
}

// ackTimeoutCode is 67 ms, far longer than a standby.
const ackTimeoutCode = 14

// nothing is a completion queue that keeps nothing and a receive queue that holds nothing.
type nothing struct{}

func (nothing) Push(*roce.Completion) bool  { return true }
func (nothing) Publish()                    {}
func (nothing) Len() int                    { return 0 }
func (nothing) Take(*roce.RecvRequest) bool { return false }

// onBench starts the test with the background goroutine asleep in the link. The bubble fails if Close leaves it behind.
func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, cable: &cable{woken: wake.NewSignal()}}
		var err error
		b.NIC, err = Open(b.cable, Config{
			BeforeStep: func() { b.steps.Add(1) },
			OnEvent:    func(kind roce.EventKind) { b.fatal.Store(kind == roce.EventDeviceFatal) },
		})
		b.ok(err)
		defer b.Close()
		b.connect()
		synctest.Wait()
		test(b)
	})
}

func (b *bench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) connect() {
	b.Lock()
	defer b.Unlock()
	var err error
	b.qp, err = b.Engine().AllocPD().CreateQP(roce.QPConfig{
		Transport: wire.RC, SendDepth: 16, SendSpans: 1, SendSink: nothing{}, RecvSink: nothing{}, Receives: nothing{},
	})
	b.ok(err)
	a := roce.QPAttr{
		Port: 1, Access: roce.RemoteWrite, Path: roce.Path{Dst: there}, MTU: 1024, DestQPN: 99,
		Timeout: ackTimeoutCode, RetryCount: 7,
	}
	for _, a.State = range []roce.State{roce.StateInit, roce.StateRTR, roce.StateRTS} {
		b.ok(b.qp.Modify(a, cm.Mask(wire.RC, a.State)))
	}
}

// request puts a WRITE from the peer into the link, and wakes nobody.
func (b *bench) request() {
	p := wire.Packet{
		IP: wire.IP{Src: there, Dst: here, HopLimit: 64},
		Headers: wire.Headers{BTH: wire.BTH{
			Opcode: wire.RCWriteOnly, PKey: wire.DefaultPKey, DestQP: b.qp.Number(), PSN: b.peerPSN, AckReq: true,
		}},
	}
	b.peerPSN++
	packet := p.Append(nil)
	wire.Seal(packet)
	b.cable.change(func() { b.cable.inbox = append(b.cable.inbox, packet) })
}

// post posts a SEND, and with atOnce sends it as a front end does for an idle QP.
func (b *bench) post(atOnce bool) {
	b.Lock()
	defer b.Unlock()
	b.ok(b.qp.PostSend(&roce.SendRequest{Op: roce.RequestSend}))
	if atOnce {
		b.SendNow()
	}
}

// takeOver polls until the background goroutine stands by.
func (b *bench) takeOver() {
	for range standbyPolls {
		b.Poll()
	}
	b.cable.Wake()
	synctest.Wait()
}

// replyAtOnce teaches the device that the application answers each message.
func (b *bench) replyAtOnce() {
	b.request()
	b.Poll()
	b.post(true)
	b.sent("the first message", "ACK; SEND")
}

// sleep lets time pass, and the background goroutine act on it.
func (b *bench) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// sent checks what has left since the last check. A semicolon parts one call of Send from the next.
func (b *bench) sent(when, want string) {
	b.Helper()
	synctest.Wait()
	names := map[wire.Opcode]string{wire.RCAck: "ACK", wire.RCSendOnly: "SEND"}
	var calls []string
	b.cable.change(func() {
		for _, batch := range b.cable.batches {
			var packets []string
			for _, opcode := range batch {
				packets = append(packets, names[opcode])
			}
			calls = append(calls, strings.Join(packets, " "))
		}
		b.cable.batches = nil
	})
	if got := strings.Join(calls, "; "); got != want {
		b.Fatalf("%s: the device sent %q, want %q", when, got, want)
	}
}
