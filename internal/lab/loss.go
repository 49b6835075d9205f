package lab

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"sync"
)

// Loss describes the random loss of RoCEv2 packets on the bridge: in both directions, between ports
// and to and from the bridge's own addresses. Other traffic, such as ARP and TCP, is left alone.
type Loss struct {
	Percent float64 // from 0 to 100
	// First, unless it is 0, spares all packets after that many. A program that exits with no last
	// handshake strands its peer if the final ACK is lost, so its loss has to end before it does.
	First int
}

// lossRules are nftables rules. A frame passes prerouting if it came from a port, and output if it
// came from the host, so each meets the chain once.
const lossRules = `
table bridge softrdma_lab
delete table bridge softrdma_lab
table bridge softrdma_lab {
	chain lose {
		%s counter drop
	}
	chain from_ports {
		type filter hook prerouting priority 0
		udp dport 4791 jump lose
	}
	chain from_host {
		type filter hook output priority 0
		udp dport 4791 jump lose
	}
}
`

type lossState struct {
	mu sync.Mutex
	on bool
}

// StartLoss has nftables drop packets, in place of any earlier loss.
func (l *Lab) StartLoss(loss Loss) error { return l.network.loss.start(loss) }

// StopLoss ends the loss, if there is any, and returns how many packets it dropped.
func (l *Lab) StopLoss() (dropped int, err error) { return l.network.loss.stop() }

func (s *lossState) start(loss Loss) error {
	if !(loss.Percent >= 0 && loss.Percent <= 100) || loss.First < 0 || loss.First >= math.MaxInt32 {
		return fmt.Errorf("loss %+v: Percent goes from 0 to 100, and First from 0 to 2^31-2", loss)
	}
	const million = 1_000_000
	var match string
	if loss.First > 0 {
		match = fmt.Sprintf("numgen inc mod %d < %d", math.MaxInt32, loss.First)
	}
	if share := int(math.Round(loss.Percent / 100 * million)); share < million {
		match += fmt.Sprintf(" numgen random mod %d < %d", million, share)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	rules := fmt.Appendf(nil, lossRules, match)
	if _, err := nft.filter(context.Background(), rules, "-f", "-"); err != nil {
		return err
	}
	s.on = true
	return nil
}

var droppedPattern = regexp.MustCompile(`counter packets (\d+)`)

func (s *lossState) stop() (dropped int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.on {
		return 0, nil
	}
	listing, err := nft.filter(context.Background(), nil, "list table bridge softrdma_lab")
	if err != nil {
		return 0, err
	}
	if _, err := nft.filter(context.Background(), nil, "delete table bridge softrdma_lab"); err != nil {
		return 0, err
	}
	s.on = false
	match := droppedPattern.FindSubmatch(listing)
	if match == nil {
		return 0, fmt.Errorf("nft lists no counter in %q", listing)
	}
	return strconv.Atoi(string(match[1]))
}
