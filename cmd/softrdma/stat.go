package main

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/host/status"
	"github.com/softrdma/softrdma/internal/host/supervisor"
	"github.com/softrdma/softrdma/internal/tool/stat"
)

func init() { commands = append(commands, statCommand) }

type statOptions struct {
	json, watch bool
	in          string
}

func statCommand() *cobra.Command {
	var o statOptions
	cmd := &cobra.Command{
		Use:   "stat [--in NAME] [--json] [--watch]",
		Short: "Show the devices of your runs and clusters (Linux only)",
		Long: `Shows each running device with its QPs, CQs and connection manager: states, PSNs, rates and
retransmissions, and the packets that were dropped, by cause. For a cluster it shows the nodes and
the fabric's queues, and then the devices that are in use.

Rates count payload over the last fifth of a second, or with --watch over the last second.`,
		Example: `  softrdma stat
  softrdma stat --watch
  softrdma stat --json | jq '.devices[].drops'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	cmd.Flags().StringVar(&o.in, "in", "", "show only the cluster or run with this `NAME` or process ID (default: the cluster around you, or else all)")
	cmd.Flags().BoolVar(&o.json, "json", false, "write JSON, one report a line")
	cmd.Flags().BoolVar(&o.watch, "watch", false, "report every second until interrupted")
	return cmd
}

func (o *statOptions) run(ctx context.Context, out io.Writer) error {
	last, err := supervisor.Report(o.in)
	if err != nil {
		return err
	}
	for pause := 200 * time.Millisecond; ; pause = time.Second {
		if len(last.Devices) > 0 || o.watch {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(pause):
			}
			report, err := supervisor.Report(o.in)
			if err != nil {
				return err
			}
			stat.SetRates(&report, last)
			last = report
		}
		if err := o.write(out, last); err != nil || !o.watch {
			return err
		}
	}
}

func (o *statOptions) write(out io.Writer, report status.Report) error {
	if o.json {
		return json.NewEncoder(out).Encode(report)
	}
	text := stat.Text(report)
	if o.watch && isTerminal(out) {
		text = "\x1b[H\x1b[2J" + text
	} else if o.watch {
		text += "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}
