package roce_test

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// tunedPair is newPair with a link's MTU, and a change to both QPs.
func tunedPair(t *testing.T, mtu int, tune func(*roce.QPAttr)) (a, b *side) {
	addrA, addrB := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	config := roce.Config{Link: wire.LinkInfo{MTU: mtu}}
	a, b = newSideWith(t, addrA, config), newSideWith(t, addrB, config)
	for _, s := range []*side{a, b} {
		s.lenient, s.tune = true, tune
		s.newQP()
	}
	a.connect(b, addrB)
	b.connect(a, addrA)
	return a, b
}

func TestAPeerThatAgreedTo3ReadsMayRepeatAnyOf4(t *testing.T) {
	a, b := tunedPair(t, 4200, func(attr *roce.QPAttr) { attr.PeerReadDepth = 3 })
	for range 4 {
		a.post(roce.RequestRead, b, 0, 8)
	}
	a.stepTo(b, 0)
	b.device.Transmit(0) // all the responses are lost
	run(a, b)
	a.ended(roce.Success, roce.Success, roce.Success, roce.Success)
}

func TestAPathMTUAboveTheLinksLosesOnlyLongPackets(t *testing.T) {
	a, b := tunedPair(t, 1500, func(*roce.QPAttr) {})
	a.post(roce.RequestWrite, b, 0, 1400)
	a.post(roce.RequestWrite, b, 0, 1500)
	run(a, b)
	a.ended(roce.Success, roce.RetryExceeded)
	if said := strings.Join(a.explained, "\n"); !strings.Contains(said, "probably a mistake: PATH_MTU is 4096") || !strings.Contains(said, "the link carries at most 1024") {
		t.Errorf("the QP said:\n%s", said)
	}
}

func TestARetryCountAbove7CountsInFull(t *testing.T) {
	a, b := tunedPair(t, 4200, func(attr *roce.QPAttr) { attr.RetryCount = 10 })
	ok(t, b.qp.Close())
	a.post(roce.RequestWrite, b, 0, 8)
	run(a, b)
	a.ended(roce.RetryExceeded)
	if counters := a.qp.Counters(); counters.Get(roce.Retransmitted) != 10 {
		t.Errorf("%d retries, want 10", counters.Get(roce.Retransmitted))
	}
}

func TestOnlyALenientQPTakesWhatTheSpecificationRulesOut(t *testing.T) {
	attr := roce.QPAttr{State: roce.StateRTS, MinRNRTimer: 32}
	strict, _ := newPair(t)
	if err := strict.qp.Modify(attr, roce.AttrMinRNRTimer); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a QP that is not lenient gave %v", err)
	}
	lenient, _ := tunedPair(t, 4200, func(*roce.QPAttr) {})
	ok(t, lenient.qp.Modify(attr, roce.AttrMinRNRTimer))
	if len(lenient.explained) != 1 {
		t.Errorf("a lenient QP said %q", lenient.explained)
	}
}

func TestACNPHasDSCP48(t *testing.T) {
	a, b := tunedPair(t, 4200, func(attr *roce.QPAttr) { attr.Path.TrafficClass = 26 << 2 })
	a.post(roce.RequestWrite, b, 0, 8)
	request := a.device.Transmit(0)[0]
	var p wire.Packet
	ok(t, p.Decode(request))
	p.TrafficClass |= wire.ECNCongested
	b.device.Receive(0, p.Append(nil), roce.Intact)
	b.device.Commit()
	classes := map[wire.Opcode]uint8{}
	for _, packet := range b.device.Transmit(0) {
		ok(t, p.Decode(packet))
		classes[p.Opcode] = p.TrafficClass >> 2
	}
	if classes[wire.CNP] != 48 || classes[wire.RCAck] != 26 {
		t.Errorf("the DSCPs are %v", classes)
	}
}
