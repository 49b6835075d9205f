package stat

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/softrdma/softrdma/internal/host/status"
)

// clusterText gives the cluster's fabric, and a table with a row for each port.
func clusterText(c status.Cluster, devices []status.Device) string {
	var b strings.Builder
	fmt.Fprintf(&b, "cluster %s: %d nodes, for %v\n", cmp.Or(text(c.Name), fmt.Sprint(c.PID)), len(c.Nodes), time.Duration(c.Seconds)*time.Second)
	line(&b, "process", command(c.PID, c.Command))
	line(&b, "fabric", fabricText(c))
	writeFaults(&b, c.Faults)
	writeFindings(&b, c.Findings)
	byNode := map[string][]status.Device{}
	for _, d := range devices {
		if d.PID == c.PID && d.Port != nil {
			byNode[d.Node] = append(byNode[d.Node], d)
		}
	}

	b.WriteString("\n")
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  NODE\tDEVICE\tADDRESS\tSTATE\tQPS\tSENT/s\tRECEIVED/s\tQUEUE\tPEAK\tPAUSED\tMARKED\tDROPPED\tCUT")
	absent := func(node, device, state string) {
		fmt.Fprintf(table, "  %s\t%s\t-\t%s%s\n", text(node), text(device), state, strings.Repeat("\t-", 9))
	}
	for _, n := range c.Nodes {
		if !n.Alive {
			absent(n.Name, "-", "KILLED")
		}
		for _, d := range byNode[n.Name] {
			state, p := portState(d), d.Port
			if n.Partition != 0 {
				state += fmt.Sprint(", partition ", n.Partition)
			}
			fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%v\t%d\t%d\t%d\n", text(n.Name), text(d.Name), addresses(d), state, len(d.QPs),
				size(d.SendRate), size(d.RecvRate), size(float64(p.Queued)), size(float64(p.Peak)), seconds(p.Paused), p.Marked, p.Dropped, p.Cut)
		}
		for _, name := range n.Unplugged {
			absent(n.Name, name, "UNPLUGGED")
		}
	}
	table.Flush()
	return b.String()
}

func fabricText(c status.Cluster) string {
	facts := []string{"lossy"}
	if c.Lossless {
		facts[0] = "lossless"
	}
	if c.Rate != 0 {
		facts = append(facts, fmt.Sprintf("%g Mbit/s", float64(c.Rate)/1e6))
	}
	if c.Latency != 0 {
		facts = append(facts, fmt.Sprint("latency ", seconds(c.Latency)))
	}
	if !c.Namespaces {
		facts = append(facts, "no namespaces")
	}
	return strings.Join(facts, ", ")
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Microsecond)
}
