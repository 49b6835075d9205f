package stat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/host/status"
)

// How many of a device's QPs and CQs the text shows.
const shownQPs, shownCQs = 40, 20

// Text gives the report as a block of lines for each cluster and each device. It leaves out the
// devices of a cluster that have not been used. A run has a block only if its devices do not tell all.
func Text(r status.Report) string {
	var blocks []string
	for _, c := range r.Clusters {
		blocks = append(blocks, clusterText(c, r.Devices))
	}
	for _, d := range r.Devices {
		if d.Node == "" || len(d.QPs)+len(d.CQs)+d.CMIDs+len(d.Counters)+len(d.Drops) > 0 {
			blocks = append(blocks, deviceText(d))
		}
	}
	for _, run := range r.Runs {
		if len(run.Unplugged)+len(run.Findings) > 0 {
			blocks = append(blocks, runText(run))
		}
	}
	if r.Silent > 0 {
		blocks = append(blocks, fmt.Sprintf("Runs that did not answer, perhaps because they are stopped: %d\n", r.Silent))
	}
	if len(blocks) == 0 {
		return "No device is running. Start one with 'softrdma run -- COMMAND'.\n"
	}
	return strings.Join(blocks, "\n")
}

func runText(r status.Run) string {
	var b strings.Builder
	fmt.Fprintf(&b, "run %s\n", runName(r.Name, r.PID, r.Command))
	for _, name := range r.Unplugged {
		line(&b, "unplugged", text(name))
	}
	writeFindings(&b, r.Findings)
	return b.String()
}

func runName(name string, pid int, words []string) string {
	return strings.TrimPrefix(text(name)+", "+command(pid, words), ", ")
}

// deviceText gives the device's totals, and tables of its QPs and CQs.
func deviceText(d status.Device) string {
	var b strings.Builder
	name := strings.TrimPrefix(d.Node+"/"+d.Name, "/")
	fmt.Fprintf(&b, "%s at %s on %s: %s, MTU %d, for %v\n", text(name), addresses(d), text(d.Link), portState(d), d.MTU,
		time.Duration(d.Seconds)*time.Second)
	if d.Node == "" {
		line(&b, "run", runName(d.In, d.PID, d.Command))
	}
	traffic := func(way string, rate float64) string {
		return fmt.Sprintf("%d packets, %s, %s/s", d.Counters["packets-"+way], size(float64(d.Counters["bytes-"+way])), size(rate))
	}
	line(&b, "sent", traffic("sent", d.SendRate))
	line(&b, "received", traffic("received", d.RecvRate))
	trouble := maps.Clone(d.Counters)
	maps.DeleteFunc(trouble, func(name string, _ uint64) bool {
		return strings.HasPrefix(name, "packets-") || strings.HasPrefix(name, "bytes-")
	})
	line(&b, "recovery", List(trouble))
	line(&b, "dropped", List(d.Drops))
	if d.CMIDs > 0 || d.CM != (status.CM{}) {
		line(&b, "rdma_cm", cmText(d.CMIDs, d.CM))
	}
	writeFaults(&b, d.Faults)
	if len(d.QPs) > 0 {
		b.WriteString("\n")
		writeQPs(&b, d.QPs)
	}
	if len(d.CQs) > 0 {
		b.WriteString("\n")
		writeCQs(&b, d.CQs)
	}
	return b.String()
}

func line(b *strings.Builder, name, value string) { fmt.Fprintf(b, "  %-9s %s\n", name, value) }

func addresses(d status.Device) string { return strings.Trim(fmt.Sprint(d.Addrs), "[]") }

func portState(d status.Device) string {
	if d.Up {
		return "up"
	}
	return "DOWN"
}

func command(pid int, words []string) string {
	return strings.TrimSuffix(fmt.Sprintf("%d: %s", pid, text(fmt.Sprintf("%.100s", strings.Join(words, " ")))), ": ")
}

func writeFaults(b *strings.Builder, faults []status.Fault) {
	for _, f := range faults {
		line(b, "fault", faultText(f))
	}
}

func writeFindings(b *strings.Builder, findings []diag.Finding) {
	for _, f := range findings {
		line(b, "finding", printable.Text(f.Summary()))
	}
}

func faultText(f status.Fault) string {
	if f.Target != "" {
		return fmt.Sprintf("%s on %s: fired %d", text(f.Rule), text(f.Target), f.Fired)
	}
	return fmt.Sprintf("%s: fired %d", text(f.Rule), f.Fired)
}

// cmText gives the connection manager's traffic, and those of its other counters that are not zero.
func cmText(ids int, c status.CM) string {
	all := fmt.Sprintf("%d IDs, %d messages sent, %d received", ids, c.Sent, c.Received)
	trouble := map[string]uint64{
		"repeats": c.Repeats, "timeouts": c.Timeouts, "duplicates": c.Duplicates, "malformed": c.Malformed,
		"unmatched": c.Unmatched, "refused": c.Refused, "backlog-full": c.BacklogFull, "outbox-full": c.OutboxFull,
	}
	if maps.DeleteFunc(trouble, func(_ string, count uint64) bool { return count == 0 }); len(trouble) > 0 {
		all += ", " + List(trouble)
	}
	return all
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
