// Package render shows an analysis: as a summary, as a line for each packet, or as a web page.
package render

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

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
	writeTables(&b, r, style)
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
	if len(f.Places) > 0 {
		var places []string
		for _, at := range f.Places[:min(len(f.Places), shownFrames/2)] {
			places = append(places, fmt.Sprintf("%s:%d", at.File, at.Frame))
		}
		if len(f.Places) > len(places) {
			places = append(places, "…")
		}
		return " (" + strings.Join(places, " ") + ")"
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
	return text + describePoints(r.Capture.Files)
}

// describePoints says how several files were put together.
func describePoints(files []analyze.File) (text string) {
	for len(files) > 0 {
		f, n := files[0], 1
		for n < len(files) && files[n].Point == f.Point {
			n++
		}
		text += fmt.Sprintf(" Point %d: %s", f.Point, f.Name)
		if n > 1 {
			text += fmt.Sprintf(" to %s (%d files)", files[n-1].Name, n)
		}
		switch {
		case f.Point == 1:
		case !f.Aligned:
			text += ", which shares no packet with the others, so its clock is taken as it is"
		case f.ClockOffset < 0:
			text += fmt.Sprintf(", whose clock is %v behind", -f.ClockOffset)
		default:
			text += fmt.Sprintf(", whose clock is %v ahead", f.ClockOffset)
		}
		text, files = text+".", files[n:]
	}
	return text
}
