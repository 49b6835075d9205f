package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/softrdma/softrdma/internal/tool/analyze"
)

// writeTable writes tab-separated rows under a bold head, and says how many are left out.
func writeTable(b *strings.Builder, style Style, head string, rows []string, total int) {
	if len(rows) == 0 {
		return
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, head+"\n"+strings.Join(rows, "\n"))
	table.Flush()
	head, body, _ := strings.Cut(text.String(), "\n")
	fmt.Fprintf(b, "\n%s\n%s", style.paint(bold, head), body)
	if more := total - len(rows); more > 0 {
		fmt.Fprintf(b, "… and %s more: see --json or --html.\n", analyze.Number(int64(more)))
	}
}

// rowsOf describes the first of some items.
func rowsOf[T any](items []T, cells func(T) []string) (rows []string) {
	for _, item := range items[:min(len(items), shownRows)] {
		rows = append(rows, strings.Join(cells(item), "\t"))
	}
	return rows
}

// worstFirst orders the connections by their findings, and then by their slowest messages.
func worstFirst(r *analyze.Report) []*analyze.Connection {
	blame := map[int]int{}
	for i, f := range slices.Backward(r.Findings) {
		if f.Severity == analyze.Note {
			continue
		}
		for _, id := range append(slices.Clip(f.Connections), f.Connection) {
			blame[id] = len(r.Findings) - i
		}
	}
	list := make([]*analyze.Connection, len(r.Connections))
	for i := range list {
		list[i] = &r.Connections[i]
	}
	slices.SortStableFunc(list, func(x, y *analyze.Connection) int {
		return cmp.Or(cmp.Compare(blame[y.ID], blame[x.ID]), cmp.Compare(y.Paused, x.Paused), cmp.Compare(slowest(y).P99, slowest(x).P99), cmp.Compare(y.Bytes, x.Bytes))
	})
	return list
}

// slowest returns the latency of the connection's slowest operation.
func slowest(c *analyze.Connection) (worst analyze.Spread) {
	for _, list := range [...][]analyze.Latency{c.AToB.Latency, c.BToA.Latency} {
		for _, l := range list {
			if worst.Samples == 0 || l.P50 > worst.P50 {
				worst = l.Spread
			}
		}
	}
	return worst
}

func writeTables(b *strings.Builder, r *analyze.Report, style Style) {
	connections := worstFirst(r)
	writeTable(b, style, "#\tConnection\tMessages\tData\tGoodput\tMTU\tLatency\tp99\tStalled", rowsOf(connections, connectionCells), len(connections))
	if len(connections) == 1 {
		writeDirections(b, connections[0], style)
	}
	writeCommands(b, connections, style)
	writeTable(b, style, "Pausing port\tPriority\tPauses\tResumes\tPaused\tLongest\tHeld up", rowsOf(r.Pauses, pauseCells), len(r.Pauses))
	hops := slices.Clone(r.Hops)
	slices.SortStableFunc(hops, func(x, y analyze.Hop) int {
		return cmp.Or(cmp.Compare(y.Missing, x.Missing), cmp.Compare(y.Marked+y.Rewritten, x.Marked+x.Rewritten), cmp.Compare(y.Delay.P99, x.Delay.P99))
	})
	writeTable(b, style, "Packets\tBetween\tPassed\tMissing\tMarked\tRewritten\tDelay\tp99", rowsOf(hops, hopCells), len(hops))
}

func orDash(known bool, text string) string {
	if known {
		return text
	}
	return "-"
}

func number(n int64) string { return orDash(n > 0, analyze.Number(n)) }

func connectionCells(c *analyze.Connection) []string {
	there, back, latency := c.AToB, c.BToA, slowest(c)
	stalled := there.Stalls.Total + back.Stalls.Total
	return []string{
		fmt.Sprint(c.ID),
		fmt.Sprintf("%s %s ⇄ %s", cmp.Or(string(c.Protocol), c.Transport), endName(c.A), endName(c.B)),
		analyze.Number(there.Messages + back.Messages),
		analyze.Scaled(float64(c.Bytes), "B", "kB", "MB", "GB", "TB"),
		orDash(c.Goodput >= 1, analyze.Scaled(c.Goodput, "b/s", "kb/s", "Mb/s", "Gb/s")),
		orDash(c.MTU > 0, fmt.Sprint(c.MTU)),
		orDash(latency.Samples > 0, latency.P50.String()),
		orDash(latency.Samples > 0, latency.P99.String()),
		orDash(there.Stalls.Count+back.Stalls.Count > 0 || c.Paused > 0, max(stalled, c.Paused).String()),
	}
}

func endName(e analyze.End) string {
	if e.QP == nil {
		return e.Address + "/?"
	}
	return fmt.Sprintf("%s/%#06x", e.Address, *e.QP)
}

// writeDirections gives the details of a connection that is shown alone.
func writeDirections(b *strings.Builder, c *analyze.Connection, style Style) {
	var latencies, markings []string
	marked := false
	for i, d := range [...]analyze.Direction{c.AToB, c.BToA} {
		from := endName([...]analyze.End{c.A, c.B}[i])
		for _, l := range d.Latency {
			latencies = append(latencies, fmt.Sprintf("%s\t%s\t%s\t%v\t%v\t%v\t%v\t%v", from, l.Operation, number(l.Samples), l.Min, l.P50, l.P90, l.P99, l.Max))
		}
		list := func(values []int) string { return orDash(len(values) > 0, strings.Trim(fmt.Sprint(values), "[]")) }
		markings = append(markings, strings.Join([]string{from, list(d.DSCP), list(d.VLANPriority), number(d.Marked), number(d.CNPs)}, "\t"))
		marked = marked || len(d.DSCP) > 0 && slices.Max(d.DSCP) > 0 || len(d.VLANPriority) > 0 || d.Marked+d.CNPs > 0
	}
	writeTable(b, style, "From\tOperation\tMessages\tLeast\tMedian\tp90\tp99\tMost", latencies, 0)
	if marked {
		writeTable(b, style, "From\tDSCP\tVLAN priority\tECN marks\tCNPs back", markings, 0)
	}
}

// writeCommands lists the NVMe commands that failed, and then the slowest.
func writeCommands(b *strings.Builder, connections []*analyze.Connection, style Style) {
	type row struct {
		connection int
		analyze.NVMeCommands
	}
	var all []row
	for _, c := range connections {
		for i := 0; c.NVMe != nil && i < len(c.NVMe.ByCommand); i++ {
			all = append(all, row{c.ID, c.NVMe.ByCommand[i]})
		}
	}
	slices.SortStableFunc(all, func(x, y row) int { return cmp.Or(cmp.Compare(y.Failed, x.Failed), cmp.Compare(y.P99, x.P99)) })
	writeTable(b, style, "#\tNVMe command\tCompleted\tFailed\tMedian\tp99\tMost", rowsOf(all, func(r row) []string {
		return []string{fmt.Sprint(r.connection), r.Command, number(r.Samples), number(r.Failed), r.P50.String(), r.P99.String(), r.Max.String()}
	}), len(all))
}

func pauseCells(p analyze.Pause) []string {
	priority, held := "all", "no RoCE on that priority"
	if p.Priority != nil {
		priority = fmt.Sprint(*p.Priority)
	}
	if p.CarriesRoCE {
		held = orDash(len(p.Held) > 0, analyze.Count(int64(len(p.Held)), "connection"))
	}
	return []string{p.Port, priority, number(p.Frames), number(p.Resumes), p.Paused.String(), p.Longest.String(), held}
}

func hopCells(h analyze.Hop) []string {
	return []string{
		h.From + " → " + h.To, strings.Join(h.Between, " → "), number(h.Packets), number(h.Missing), number(h.Marked), number(h.Rewritten),
		orDash(h.Packets > 0, h.Delay.P50.String()), orDash(h.Packets > 0, h.Delay.P99.String()),
	}
}

// Differences writes what differs from the working capture of that name.
func Differences(out io.Writer, good string, list []analyze.Difference, style Style) error {
	var b strings.Builder
	if len(list) == 0 {
		fmt.Fprintf(&b, "\nThe MTU, the CM parameters and the header fields are as in %s, where both captures show them.\n", good)
	} else {
		fmt.Fprintf(&b, "\n%s\n", style.paint(bold, "Differences from "+good))
	}
	for _, d := range list {
		verdict := style.paint(yellow, "may matter:")
		if d.Harmless {
			verdict = style.paint(faint, "harmless:  ")
		}
		fmt.Fprintf(&b, "%s %s is %s here, and %s there (%s)\n", verdict, strings.TrimPrefix(d.Side+"'s "+d.Trait, "'s "), d.Here, d.Good, d.Effect)
	}
	_, err := io.WriteString(out, b.String())
	return err
}
