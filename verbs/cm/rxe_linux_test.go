package cm

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/lab"
	"github.com/softrdma/softrdma/tap"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

// A match is a device against stock programs on the real rxe.
type match struct {
	*bench
	lab    *lab.Lab
	device *verbs.Device
}

// patient suits a guest whose processor is emulated.
var patient = Config{Options: verbs.ConnectOptions{Timeout: 2 * time.Second}}

func TestAgainstRxe(t *testing.T) {
	l := labtest.Start(t, lab.Config{}, "rping", "rdma_client", "rdma_server", "udaddy", "mckey")
	if l == nil {
		return
	}
	onTAP := got(verbs.Open(got(tap.Open(tap.Config{Name: lab.TAP, Addrs: []netip.Prefix{
		netip.MustParsePrefix(lab.DeviceIP + lab.Prefix), netip.MustParsePrefix(lab.DeviceIP6 + lab.Prefix6),
	}})), nil))
	defer onTAP.Close()
	onUDP := got(verbs.Open(got(udp.Open(udp.Config{Addrs: []netip.Addr{netip.MustParseAddr(lab.HostIP)}})), nil))
	defer onUDP.Close()

	// Each case has a port of its own, since Linux holds one for a while.
	port := uint16(7200)
	run := func(name string, device *verbs.Device, server string, play func(match)) {
		port++
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			b := &bench{T: t, ctx: ctx, addr: netip.AddrPortFrom(netip.MustParseAddr(server), port)}
			play(match{b, l, device})
			b.ok(device.SetFaults())
		})
	}
	for _, route := range []struct {
		name        string
		device      *verbs.Device
		ours, guest string
	}{
		{"TAP", onTAP, lab.DeviceIP, lab.GuestIP},
		{"TAP and IPv6", onTAP, lab.DeviceIP6, lab.GuestIP6},
		{"UDP", onUDP, lab.HostIP, lab.GuestIP},
	} {
		run("dial rping over "+route.name, route.device, route.guest, match.dialRping)
		run("accept rping over "+route.name, route.device, route.ours, match.acceptRping)
	}
	run("dial rdma_server", onTAP, lab.GuestIP, match.dialRdmaServer)
	run("accept rdma_client", onTAP, lab.DeviceIP, match.acceptRdmaClient)
	run("accept rdma_client slowly", onTAP, lab.DeviceIP, match.acceptSlowly)
	run("reject rdma_client", onTAP, lab.DeviceIP, match.rejectRdmaClient)
	run("dial nobody", onTAP, lab.GuestIP, match.dialNobody)
	run("dial udaddy", onTAP, lab.GuestIP, match.dialUdaddy)
	run("accept udaddy", onTAP, lab.DeviceIP, match.acceptUdaddy)
	run("send to mckey", onTAP, lab.GuestIP, match.sendToMckey)
	run("receive from mckey", onTAP, lab.GuestIP, match.receiveFromMckey)
}

// start runs a command line in the guest, in which HOST and PORT stand for the server's.
func (m match) start(line string) func() ([]byte, error) {
	line = strings.NewReplacer("HOST", m.addr.Addr().String(), "PORT", fmt.Sprint(m.addr.Port())).Replace(line)
	return background(m.lab.Shell(m.ctx, line).CombinedOutput)
}

func (m match) expectOutput(finished func() ([]byte, error), text string) {
	m.Helper()
	if out, err := finished(); err != nil || !bytes.Contains(out, []byte(text)) {
		m.Errorf("the guest's program ended with %v, and should have said %q:\n%s", err, text, out)
	}
}

// dialGuest tries until the guest's program listens.
func (m match) dialGuest(config Config) *Conn {
	m.Helper()
	for {
		c, err := Dial(m.ctx, m.device, m.addr, &config)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			m.ok(err)
			return c
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (m match) listen(config Config) *Listener {
	l := got(Listen(m.device, m.addr, &config))
	m.Cleanup(func() { l.Close() })
	return l
}

func (m match) accept(l *Listener) *Conn {
	m.Helper()
	c, err := l.Accept(m.ctx)
	m.ok(err)
	return c
}

func (m match) recv(c *Conn, length int) []byte {
	m.Helper()
	message, err := c.Recv(m.ctx)
	if err != nil || len(message) != length {
		m.Fatalf("received %d bytes and %v, want %d bytes", len(message), err, length)
	}
	return message
}

// sendLast sends a message after which the peer may leave at once.
func (m match) sendLast(c *Conn, message []byte) {
	m.Helper()
	if err := c.Send(m.ctx, message); !errors.Is(err, ErrDisconnected) {
		m.ok(err)
	}
}

// In each round, rping's client advertises a source, which the server READs,
// and then a sink, to which the server WRITEs it back. A SEND follows each.
const (
	pings    = 5
	pingSize = 10_000
)

type advert struct {
	Buffer verbs.Remote
	Size   uint32
}

func (m match) dialRping() {
	finished := m.start(fmt.Sprintf("rping -s -V -a HOST -p PORT -S %d", pingSize))
	c := m.dialGuest(patient)
	source, sink := got(c.Register(make([]byte, pingSize), allAccess)), got(c.Register(make([]byte, pingSize), allAccess))
	for round := range pings {
		ping := bytes.Repeat(fmt.Append(nil, "round ", round, ", "), pingSize)[:pingSize]
		ping[pingSize-1] = 0 // the server takes it for a string
		got(source.WriteAt(ping, 0))
		for _, mr := range []*verbs.MR{source, sink} {
			m.ok(c.Send(m.ctx, got(binary.Append(nil, binary.BigEndian, advert{mr.Remote(0), pingSize}))))
			m.recv(c, 16)
		}
		if !bytes.Equal(sink.Bytes(), ping) {
			m.Errorf("round %d came back as %.40q", round, sink.Bytes())
		}
	}
	m.ok(c.Close())
	m.expectOutput(finished, "server DISCONNECT EVENT")
}

func (m match) acceptRping() {
	l := m.listen(patient)
	finished := m.start(fmt.Sprintf("rping -c -V -v -a HOST -p PORT -S %d -C %d", pingSize, pings))
	c := m.accept(l)
	defer c.Close()
	next := func() (a advert) {
		got(binary.Decode(m.recv(c, 16), binary.BigEndian, &a))
		return a
	}
	for round := range pings {
		source := next()
		ping := make([]byte, source.Size)
		m.ok(c.Read(m.ctx, ping, source.Buffer))
		if !bytes.HasPrefix(ping, fmt.Appendf(nil, "rdma-ping-%d: ", round)) {
			m.Errorf("round %d reads %.40q", round, ping)
		}
		m.ok(c.Send(m.ctx, make([]byte, 16)))
		m.ok(c.Write(m.ctx, ping, next().Buffer))
		m.sendLast(c, make([]byte, 16))
	}
	_, err := c.Recv(m.ctx)
	expectError(m, err, io.EOF, "")
	m.expectOutput(finished, fmt.Sprintf("ping data: rdma-ping-%d: ", pings-1))
}

func (m match) dialRdmaServer() {
	finished := m.start("rdma_server -p PORT")
	c := m.dialGuest(patient)
	defer c.Close()
	m.sendLast(c, make([]byte, 16))
	m.recv(c, 16)
	m.ok(c.Wait(m.ctx))
	m.expectOutput(finished, "rdma_server: end 0")
}

func (m match) serveRdmaClient(c *Conn, finished func() ([]byte, error)) {
	defer c.Close()
	m.sendLast(c, m.recv(c, 16))
	m.ok(c.Wait(m.ctx))
	m.expectOutput(finished, "rdma_client: end 0")
}

func (m match) acceptRdmaClient() {
	l := m.listen(patient)
	m.ok(m.device.SetFaults("drop,dir=out,qp=1,nth=1")) // the first REP
	finished := m.start("rdma_client -s HOST -p PORT")
	m.serveRdmaClient(m.accept(l), finished)
}

// acceptSlowly waits until Linux has repeated its REQ and been sent an MRA.
func (m match) acceptSlowly() {
	l := m.listen(patient)
	finished := m.start("rdma_client -s HOST -p PORT")
	request := got(l.Next(m.ctx))
	sent := func() uint64 { return m.device.FaultCounts()[0].Fired }
	m.ok(m.device.SetFaults("delay=1ms,dir=out,qp=1")) // only to count
	for sent() == 0 && m.ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	m.serveRdmaClient(got(request.Accept(m.ctx, nil)), finished)
}

func (m match) rejectRdmaClient() {
	l := m.listen(patient)
	finished := m.start("! rdma_client -s HOST -p PORT")
	m.ok(got(l.Next(m.ctx)).Reject(nil))
	m.expectOutput(finished, "rdma_connect: Connection refused")
}

func (m match) dialNobody() {
	for _, config := range []*Config{{}, {Transport: verbs.UD}} {
		_, err := Dial(m.ctx, m.device, m.addr, config)
		expectError(m, err, syscall.ECONNREFUSED, "nothing listens on that port")
	}
}

const (
	udaddyPort   = 7174
	datagrams    = 5
	datagramSize = 200
)

var datagramFlags = fmt.Sprintf(" -C %d -S %d", datagrams, datagramSize)

func (m match) dialUdaddy() {
	m.addr = netip.AddrPortFrom(m.addr.Addr(), udaddyPort)
	finished := m.start("udaddy" + datagramFlags)
	c := m.dialGuest(Config{Transport: verbs.UD})
	defer c.Close()
	message := got(c.Register(make([]byte, datagramSize), 0))
	for range datagrams { // udaddy answers to the QP in the immediate data
		got(c.Do(m.ctx, verbs.Send(message.All()).WithImm(c.QP().Number())))
	}
	for range datagrams {
		m.recv(c, datagramSize)
	}
	m.expectOutput(finished, "return status 0")
}

func (m match) acceptUdaddy() {
	m.addr = netip.AddrPortFrom(m.addr.Addr(), udaddyPort)
	l := m.listen(Config{Transport: verbs.UD})
	finished := m.start("udaddy -s HOST" + datagramFlags)
	c := m.accept(l)
	defer c.Close()
	for range datagrams {
		m.ok(c.Send(m.ctx, m.recv(c, datagramSize)))
	}
	m.expectOutput(finished, "return status 0")
}

const group = "239.18.0.1"

func (m match) sendToMckey() {
	c := got(Join(m.ctx, m.device, netip.MustParseAddr(group), nil))
	defer c.Close()
	finished := m.start("mckey -b HOST -m " + group + datagramFlags)
	// It does not say when it has joined, so it is sent to until it has had enough.
	hungry, sated := context.WithCancel(m.ctx)
	fed := background(func() (n int, err error) {
		for ; hungry.Err() == nil && err == nil; n++ {
			err = c.Send(m.ctx, make([]byte, datagramSize))
			time.Sleep(50 * time.Millisecond)
		}
		return n, err
	})
	m.expectOutput(finished, "return status 0")
	sated()
	got(fed())
}

func (m match) sentByRxe() int {
	out := got(m.lab.Shell(m.ctx, "cat /sys/class/infiniband/*/ports/1/hw_counters/sent_pkts").CombinedOutput())
	return got(strconv.Atoi(strings.TrimSpace(string(out))))
}

func (m match) receiveFromMckey() {
	c := got(Join(m.ctx, m.device, netip.MustParseAddr(group), nil))
	defer c.Close()
	// It destroys its QP without waiting for its sends, so a run may put nothing on the wire.
	for before := m.sentByRxe(); !m.Failed(); {
		m.expectOutput(m.start("mckey -s -b HOST -m "+group+datagramFlags), "return status 0")
		sent := m.sentByRxe() - before
		if sent >= datagrams {
			break
		}
		testenv.Retrying(m, "rxe has sent only %d of mckey's %d datagrams", sent, datagrams)
	}
	for range datagrams {
		m.recv(c, datagramSize)
	}
}
