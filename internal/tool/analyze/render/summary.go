// Package render shows an analysis: as a summary, as a line for each packet, or as a web page.
package render

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
)

// What fits a screen.
const (
	width          = 100
	shownFindings  = 5
	shownRows      = 6
	shownFrames    = 6
	findingsIndent = "    "
)

// A Style says whether to use a terminal's colours.
type Style bool

const (
	bold   = "1"
	faint  = "2"
	red    = "1;31"
	green  = "1;32"
	yellow = "1;33"
	blue   = "1;34"
)

func (s Style) paint(colour, text string) string {
	if !s {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// Summary writes what matters most, in about a screen.
func Summary(out io.Writer, r *analyze.Report, style Style) error {
	var b strings.Builder
	colour := green
	if r.Faults() > 0 {
		colour = bold
	}
	fmt.Fprintln(&b, style.paint(colour, Verdict(r)))
	groups := groupByKind(r.Findings)
	for _, g := range groups[:min(len(groups), shownFindings)] {
		g.write(&b, style)
	}
	if len(groups) > shownFindings {
		var rest []string
		for _, g := range groups[shownFindings:] {
			rest = append(rest, fmt.Sprintf("%s ×%s", g.Kind, analyze.Number(g.count)))
		}
		b.WriteString("\n" + wrap("", "Also: "+strings.Join(rest, ", ")+". See --json or --html."))
	}
	writeConnections(&b, r, style)
	b.WriteString("\n" + style.paint(faint, strings.TrimSuffix(wrap("", Inventory(r)), "\n")) + "\n")
	_, err := io.WriteString(out, b.String())
	return err
}

// Verdict is the whole analysis in one line.
func Verdict(r *analyze.Report) string {
	scope := fmt.Sprintf("%s, %s, %v", analyze.Count(int64(len(r.Connections)), "connection"),
		analyze.Count(r.Packets.RDMA, "RDMA packet"), r.Capture.Duration)
	var faults []string
	for _, g := range groupByKind(r.Findings) {
		if g.Severity != analyze.Note {
			faults = append(faults, string(g.Kind))
		}
	}
	switch {
	case len(faults) > 3:
		return fmt.Sprintf("Faults: %s and %d more kinds (%s).", strings.Join(faults[:2], ", "), len(faults)-2, scope)
	case len(faults) > 0:
		return fmt.Sprintf("Faults: %s (%s).", strings.Join(faults, ", "), scope)
	case len(r.Findings) > 0:
		return fmt.Sprintf("No faults, but see the notes (%s).", scope)
	}
	return fmt.Sprintf("Healthy: no faults (%s).", scope)
}

// A group is the findings of one kind, and the worst of them.
type group struct {
	analyze.Finding
	count       int64
	cost        analyze.Seconds
	findings    int
	connections map[int]bool
}

func groupByKind(findings []analyze.Finding) (groups []*group) {
	for _, f := range findings {
		at := slices.IndexFunc(groups, func(g *group) bool { return g.Kind == f.Kind })
		if at < 0 {
			at, groups = len(groups), append(groups, &group{Finding: f, connections: map[int]bool{}})
		}
		g := groups[at]
		g.count, g.cost, g.findings = g.count+f.Count, g.cost+f.Cost, g.findings+1
		g.connections[f.Connection] = true
	}
	return groups
}

func (g *group) write(b *strings.Builder, style Style) {
	colour := map[analyze.Severity]string{analyze.Error: red, analyze.Warning: yellow, analyze.Note: blue}[g.Severity]
	fmt.Fprintf(b, "\n%s %s", style.paint(colour, string(g.Severity)+":"), style.paint(bold, string(g.Kind)))
	if g.count > 1 {
		fmt.Fprintf(b, " ×%s", analyze.Number(g.count))
	}
	if g.cost > 0 {
		fmt.Fprintf(b, ", cost %v", g.cost)
	}
	if n := len(g.connections); n > 1 && g.Connection != 0 {
		fmt.Fprintf(b, ", on %s connections, worst on %d", analyze.Number(int64(n)), g.Connection)
	} else if g.Connection != 0 {
		fmt.Fprintf(b, ", connection %d", g.Connection)
	}
	fmt.Fprintf(b, "%s\n%s", style.paint(faint, frames(&g.Finding)), wrap(findingsIndent, g.Message+"."))
	if g.Cause != "" {
		b.WriteString(wrap(findingsIndent, "Likely cause: "+g.Cause+"."))
	}
}

func frames(f *analyze.Finding) string {
	if len(f.Frames) == 0 {
		return ""
	}
	text := " (frame"
	if len(f.Frames) > 1 {
		text += "s"
	}
	for _, frame := range f.Frames[:min(len(f.Frames), shownFrames)] {
		text += fmt.Sprint(" ", frame)
	}
	if len(f.Frames) > shownFrames {
		text += " …"
	}
	return text + ")"
}

func wrap(indent, text string) string {
	var b strings.Builder
	column := 0
	for word := range strings.FieldsSeq(text) {
		n := len([]rune(word))
		switch {
		case column == 0:
			b.WriteString(indent)
			column = len(indent)
		case column+1+n > width:
			b.WriteString("\n" + indent)
			column = len(indent)
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += n
	}
	return b.String() + "\n"
}

// writeConnections lists those with the worst findings, and then the busiest.
func writeConnections(b *strings.Builder, r *analyze.Report, style Style) {
	if len(r.Connections) == 0 {
		return
	}
	blame := map[int]int{}
	for i, f := range slices.Backward(r.Findings) {
		if f.Severity != analyze.Note {
			blame[f.Connection] = len(r.Findings) - i
		}
	}
	shown := make([]*analyze.Connection, len(r.Connections))
	for i := range shown {
		shown[i] = &r.Connections[i]
	}
	slices.SortStableFunc(shown, func(x, y *analyze.Connection) int {
		return cmp.Or(cmp.Compare(blame[y.ID], blame[x.ID]), cmp.Compare(y.Bytes, x.Bytes))
	})
	shown = shown[:min(len(shown), shownRows)]
	slices.SortFunc(shown, func(x, y *analyze.Connection) int { return x.ID - y.ID })

	var rows strings.Builder
	table := tabwriter.NewWriter(&rows, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "#\tConnection\tMessages\tData\tGoodput\tMTU\tRTT\tStalled")
	for _, c := range shown {
		fmt.Fprintf(table, "%d\t%s\n", c.ID, strings.Join(cells(c), "\t"))
	}
	table.Flush()
	head, body, _ := strings.Cut(rows.String(), "\n")
	fmt.Fprintf(b, "\n%s\n%s", style.paint(bold, head), body)
	if more := len(r.Connections) - len(shown); more > 0 {
		fmt.Fprintf(b, "… and %s more: see --json or --html.\n", analyze.Number(int64(more)))
	}
}

// cells describes a connection, in the columns of the summary.
func cells(c *analyze.Connection) []string {
	orDash := func(known bool, text string) string {
		if known {
			return text
		}
		return "-"
	}
	there, back := c.AToB, c.BToA
	samples := there.RTT.Samples + back.RTT.Samples
	rtt := (float64(there.RTT.Mean)*float64(there.RTT.Samples) + float64(back.RTT.Mean)*float64(back.RTT.Samples)) / float64(max(samples, 1))
	return []string{
		fmt.Sprintf("%s %s ⇄ %s", c.Transport, endName(c.A), endName(c.B)),
		analyze.Number(there.Messages + back.Messages),
		analyze.Scaled(float64(c.Bytes), "B", "kB", "MB", "GB", "TB"),
		orDash(c.Goodput >= 1, analyze.Scaled(c.Goodput, "b/s", "kb/s", "Mb/s", "Gb/s")),
		orDash(c.MTU > 0, fmt.Sprint(c.MTU)),
		orDash(samples > 0, analyze.Duration(time.Duration(rtt))),
		orDash(there.Stalls.Count+back.Stalls.Count > 0, (there.Stalls.Total + back.Stalls.Total).String()),
	}
}

func endName(e analyze.End) string {
	if e.QP == nil {
		return e.Address + "/?"
	}
	return fmt.Sprintf("%s/%#x", e.Address, *e.QP)
}

// Contents lists what the capture's frames hold, the commonest first.
func Contents(r *analyze.Report) string {
	counts := r.Packets.ByContent
	names := slices.SortedFunc(maps.Keys(counts), func(x, y string) int { return cmp.Or(cmp.Compare(counts[y], counts[x]), cmp.Compare(x, y)) })
	for i, name := range names {
		names[i] = analyze.Number(counts[name]) + " " + name
	}
	return strings.Join(names, ", ")
}

// Inventory says what was read, and what of it could be checked.
func Inventory(r *analyze.Report) string {
	list := func(counts []int64, words ...string) string {
		var parts []string
		for i, n := range counts {
			if n > 0 {
				parts = append(parts, analyze.Number(n)+" "+words[i])
			}
		}
		return strings.Join(parts, ", ")
	}
	text := fmt.Sprintf("Frames (%s): %s. ICRCs: %s.", r.Capture.Format, Contents(r),
		list([]int64{r.ICRC.Valid, r.ICRC.Invalid, r.ICRC.Unchecked}, "valid", "invalid", "cut off"))
	p := r.Packets
	if rest := list([]int64{p.Datagrams, p.UnknownOpcodes, p.Copies}, "UD", "with vendor or unknown opcodes", "seen twice"); rest != "" {
		text += " Only counted: " + rest + "."
	}
	return text
}
