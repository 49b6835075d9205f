package stat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/softrdma/softrdma/internal/host/status"
)

// shownQPs is how many of a device's QPs the text shows.
const shownQPs = 40

// Text gives the report as a block of lines for each device.
func Text(r status.Report) string {
	var blocks []string
	for _, d := range r.Devices {
		blocks = append(blocks, deviceText(d))
	}
	if r.Silent > 0 {
		blocks = append(blocks, fmt.Sprintf("Runs that did not answer, perhaps because they are stopped: %d\n", r.Silent))
	}
	if len(blocks) == 0 {
		return "No device is running. Start one with 'softrdma run -- COMMAND'.\n"
	}
	return strings.Join(blocks, "\n")
}

// deviceText gives the device's totals and a table of its QPs.
func deviceText(d status.Device) string {
	var b strings.Builder
	state := "up"
	if !d.Up {
		state = "DOWN"
	}
	fmt.Fprintf(&b, "%s on %s: %s, MTU %d, for %v\n", strings.Trim(fmt.Sprint(d.Addrs), "[]"), text(d.Link), state, d.MTU,
		time.Duration(d.Seconds)*time.Second)
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "  %-9s %s\n", name, fmt.Sprintf(format, args...))
	}
	line("run", "%d: %s", d.PID, text(fmt.Sprintf("%.100s", strings.Join(d.Command, " "))))
	line("sent", "%d packets, %s, %s/s", d.Counters["packets-sent"], size(float64(d.Counters["bytes-sent"])), size(d.SendRate))
	line("received", "%d packets, %s, %s/s", d.Counters["packets-received"], size(float64(d.Counters["bytes-received"])), size(d.RecvRate))
	trouble := maps.Clone(d.Counters)
	maps.DeleteFunc(trouble, func(name string, _ uint64) bool {
		return strings.HasPrefix(name, "packets-") || strings.HasPrefix(name, "bytes-")
	})
	line("recovery", "%s", List(trouble))
	line("dropped", "%s", List(d.Drops))
	for _, f := range d.Faults {
		line("fault", "%s: fired %d", text(f.Rule), f.Fired)
	}
	if len(d.QPs) > 0 {
		b.WriteString("\n")
		writeQPs(&b, d.QPs)
	}
	return b.String()
}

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
			peer = fmt.Sprintf("%v QP %d", qp.Peer, qp.PeerQP)
		}
		fmt.Fprintf(table, "  %d\t%s\t%s\t%s\t%s\t0x%06x\t0x%06x\t%s\t%s\t%d\t%s\n", qp.Number, text(qp.Owner), qp.Transport, qp.State, peer,
			qp.SendPSN, qp.RecvPSN, size(qp.SendRate), size(qp.RecvRate), qp.Counters["retransmitted"], List(qp.Drops))
	}
	table.Flush()
	if hidden := len(qps) - len(shown); hidden > 0 {
		fmt.Fprintf(b, "  and %d more, which --json shows\n", hidden)
	}
	for _, qp := range shown {
		if qp.Why != "" {
			fmt.Fprintf(b, "  QP %d is in %s: %s\n", qp.Number, qp.State, text(qp.Why))
		}
	}
}

// List gives counts in the order of their names, or "none".
func List(counts map[string]uint64) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s %d", name, counts[name]))
	}
	return cmp.Or(strings.Join(items, ", "), "none")
}

func size(bytes float64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%.0f B", bytes)
	}
	units := "kMGTPE"
	for bytes /= 1000; bytes >= 999.95 && len(units) > 1; units = units[1:] {
		bytes /= 1000
	}
	return fmt.Sprintf("%.1f %cB", bytes, units[0])
}

// text quotes what could steer a terminal.
func text(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(s)
	}
	return s
}
