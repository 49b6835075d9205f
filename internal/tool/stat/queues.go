package stat

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/softrdma/softrdma/internal/host/status"
)

// writeQPs puts those that have failed first, and then the busiest.
func writeQPs(b *strings.Builder, qps []status.QP) {
	qps = slices.Clone(qps)
	slices.SortStableFunc(qps, func(x, y status.QP) int {
		return cmp.Or(cmp.Compare(min(len(y.Why), 1), min(len(x.Why), 1)), cmp.Compare(y.SendRate+y.RecvRate, x.SendRate+x.RecvRate))
	})
	shown := qps[:min(len(qps), shownQPs)]
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  QP\tOWNER\tTYPE\tSTATE\tPEER\tSEND PSN\tRECV PSN\tSENT/s\tRECEIVED/s\tRESENT\tDROPPED")
	for _, qp := range shown {
		peer := "-"
		if qp.Peer.IsValid() {
			peer = fmt.Sprintf("%v QP %#06x", qp.Peer, qp.PeerQP)
		}
		fmt.Fprintf(table, "  %#06x\t%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\t%d\t%s\n", qp.Number, text(qp.Owner), qp.Transport, qp.State, peer,
			qp.SendPSN, qp.RecvPSN, size(qp.SendRate), size(qp.RecvRate), qp.Counters["retransmitted"], List(qp.Drops))
	}
	table.Flush()
	if hidden := len(qps) - len(shown); hidden > 0 {
		fmt.Fprintf(b, "  and %d more, which --json shows\n", hidden)
	}
	for _, qp := range shown {
		if qp.Why != "" {
			fmt.Fprintf(b, "  QP %#06x is in %s: %s\n", qp.Number, qp.State, text(qp.Why))
		}
	}
}

// writeCQs puts those that have overrun first, and then the fullest.
func writeCQs(b *strings.Builder, cqs []status.CQ) {
	fill := func(cq status.CQ) float64 {
		if cq.Overrun {
			return math.Inf(1)
		}
		return float64(cq.Unread) / float64(max(cq.Size, 1))
	}
	cqs = slices.Clone(cqs)
	slices.SortStableFunc(cqs, func(x, y status.CQ) int { return cmp.Compare(fill(y), fill(x)) })
	shown := cqs[:min(len(cqs), shownCQs)]
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  CQ OF\tSTATE\tENTRIES\tUNREAD\tWORK QUEUES\tEVENTS")
	for _, cq := range shown {
		state := "ok"
		if cq.Overrun {
			state = "OVERRUN"
		}
		fmt.Fprintf(table, "  %s\t%s\t%d\t%d\t%d\t%d\n", text(cq.Owner), state, cq.Size, cq.Unread, cq.WorkQueues, cq.Events)
	}
	table.Flush()
	if hidden := len(cqs) - len(shown); hidden > 0 {
		fmt.Fprintf(b, "  and %d more, which --json shows\n", hidden)
	}
}
