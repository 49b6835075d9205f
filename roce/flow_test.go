package roce_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// A crowd is devices whose packets wait in a bounded queue for each sender, as on a UDP link.
// A device runs only while it is awake.
type crowd struct {
	t       *testing.T
	hosts   []*busyHost
	random  *rand.Rand
	now     time.Duration
	dropped int
}

const (
	crowdBuffer = 212992
	crowdWindow = crowdBuffer * 5 / 14
	crowdTick   = 250 * time.Microsecond
)

// A busyHost keeps the send queues of its QPs full.
type busyHost struct {
	side
	addr   netip.Addr
	awake  func(now time.Duration) bool
	inbox  [][]byte
	queued map[netip.Addr]int
	jobs   []job // by request ID
}

type job struct {
	qp      *roce.QP
	request roce.SendRequest
	done    int
	failed  time.Duration
}

func always(time.Duration) bool { return true }

// throttled is a CPU quota of 10 ms in every 50.
func throttled(now time.Duration) bool { return now%(50*time.Millisecond) < 10*time.Millisecond }

func newCrowd(t *testing.T, hosts int) *crowd {
	c := &crowd{t: t, random: rand.New(rand.NewPCG(1, 2))}
	for i := range hosts {
		h := &busyHost{addr: netip.AddrFrom4([4]byte{198, 18, 0, byte(i)}), awake: always, queued: map[netip.Addr]int{}}
		h.t, h.badFrom = t, 1<<40
		var err error
		h.device, err = roce.NewDevice(roce.Config{
			Link: wire.LinkInfo{Addrs: []netip.Addr{h.addr}, MTU: 4200, Window: crowdWindow}, Random: c.random.Uint64,
		})
		ok(t, err)
		h.pd = h.device.AllocPD()
		h.mr, err = h.pd.Register(roce.Region{Memory: h, Length: 1 << 40, Access: everything})
		ok(t, err)
		c.hosts = append(c.hosts, h)
	}
	return c
}

// start connects a pair of QPs, and has the first host's repeat a request. It returns the second host's QP.
func (c *crowd) start(from, to *busyHost, op roce.RequestOp, length uint32) *roce.QP {
	from.newQP()
	to.newQP()
	from.connectWith(&to.side, to.addr, 7)
	to.connectWith(&from.side, from.addr, 7)
	j := job{qp: from.qp, request: roce.SendRequest{ID: uint64(len(from.jobs)), Op: op, Spans: from.span(0, length), RemoteKey: to.mr.Key()}}
	from.jobs = append(from.jobs, j)
	for range 4 {
		ok(c.t, j.qp.PostSend(&j.request))
	}
	return to.qp
}

func sourceOf(packet []byte) netip.Addr { return netip.AddrFrom4([4]byte(packet[12:])) }

func (c *crowd) run(length time.Duration) {
	for end := c.now + length; c.now < end; c.now += crowdTick {
		for _, i := range c.random.Perm(len(c.hosts)) {
			if h := c.hosts[i]; h.awake(c.now) {
				c.step(h)
			}
		}
	}
}

func (c *crowd) step(h *busyHost) {
	batch := min(len(h.inbox), 16)
	for _, packet := range h.inbox[:batch] {
		h.queued[sourceOf(packet)] -= len(packet) + wire.PacketCost
		h.device.Receive(c.now, packet, roce.Intact)
	}
	h.device.Commit()
	h.inbox = h.inbox[batch:]
	for _, packet := range h.device.Transmit(c.now) {
		to, queue := c.hosts[wire.Destination(packet).As4()[3]], sourceOf(packet)
		if to.queued[queue] >= crowdBuffer {
			c.dropped++
			continue
		}
		to.queued[queue] += len(packet) + wire.PacketCost
		to.inbox = append(to.inbox, slices.Clone(packet))
	}
	for _, done := range h.completions {
		if j := &h.jobs[done.ID]; done.Status == roce.Success {
			j.done++
			ok(c.t, j.qp.PostSend(&j.request))
		} else {
			j.failed = c.now
		}
	}
	h.completions = h.completions[:0]
}

// tally returns how many QPs have failed, and the fewest requests that any QP has completed.
func (c *crowd) tally() (failed, fewest int) {
	fewest = 1 << 30
	for _, h := range c.hosts {
		for _, j := range h.jobs {
			if fewest = min(fewest, j.done); j.failed != 0 {
				failed++
			}
		}
	}
	return failed, fewest
}

func TestAnIncastOnAThrottledHostLosesNoQP(t *testing.T) {
	for _, size := range []struct {
		senders, qps int
	}{{8, 16}, {32, 1}} {
		for _, kind := range []string{"all write to one", "all read from one", "one reads from all"} {
			t.Run(fmt.Sprintf("%s/%+v", kind, size), func(t *testing.T) {
				c := newCrowd(t, 1+size.senders)
				one := c.hosts[0]
				one.awake = throttled
				for _, other := range slices.Repeat(c.hosts[1:], size.qps) {
					switch kind {
					case "all write to one":
						c.start(other, one, roce.RequestWrite, 16<<10)
					case "all read from one":
						c.start(other, one, roce.RequestRead, 16<<10)
					default:
						c.start(one, other, roce.RequestRead, 16<<10)
					}
				}
				c.run(time.Second)
				if failed, fewest := c.tally(); failed > 0 || fewest == 0 || c.dropped > 0 {
					t.Errorf("%d QPs failed, the slowest completed %d requests, and %d packets were dropped", failed, fewest, c.dropped)
				}
			})
		}
	}
}

// The pauses are longer than eight timeouts, so a QP that sent copies meanwhile would fail.
func TestAPeerThatIsKnownToBeSlowCostsNoRetries(t *testing.T) {
	c := newCrowd(t, 2)
	c.hosts[1].awake = throttled
	for range 4 {
		c.start(c.hosts[0], c.hosts[1], roce.RequestWrite, 16<<10)
	}
	c.run(200 * time.Millisecond)
	c.hosts[1].awake = func(now time.Duration) bool { return now%(700*time.Millisecond) < 10*time.Millisecond }
	c.run(3 * time.Second)
	if failed, _ := c.tally(); failed > 0 {
		t.Errorf("%d QPs failed", failed)
	}
}

func TestManyQPsToADeadPeerAllFailInTime(t *testing.T) {
	c := newCrowd(t, 3)
	c.hosts[1].awake = func(time.Duration) bool { return false }
	for range 1000 {
		c.start(c.hosts[0], c.hosts[1], roce.RequestWrite, 8)
	}
	c.start(c.hosts[0], c.hosts[2], roce.RequestWrite, 4096)
	c.run(4 * 8 * wire.AckTimeout(14)) // a timeout may take up to four times its nominal length
	if failed, _ := c.tally(); failed != 1000 || c.hosts[0].jobs[1000].done < 100 {
		t.Errorf("%d of 1000 QPs have failed, and the QP to another peer completed %d requests", failed, c.hosts[0].jobs[1000].done)
	}
}

func TestDeadQPsDoNotStopOthersToTheSamePeer(t *testing.T) {
	c := newCrowd(t, 2)
	for range 8 {
		ok(t, c.start(c.hosts[0], c.hosts[1], roce.RequestWrite, 16<<10).Close())
	}
	c.start(c.hosts[0], c.hosts[1], roce.RequestWrite, 4096)
	c.run(time.Second)
	if failed, _ := c.tally(); failed != 8 || c.hosts[0].jobs[8].done < 1000 {
		t.Errorf("%d of the 8 dead QPs have failed, and the live QP completed %d requests", failed, c.hosts[0].jobs[8].done)
	}
}
