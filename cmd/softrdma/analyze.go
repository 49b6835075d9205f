package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
)

func init() { commands = append(commands, analyzeCommand) }

type analyzeFlags struct {
	json, packets, strict bool
	html                  string
	connections           []int
}

func analyzeCommand() *cobra.Command {
	var flags analyzeFlags
	cmd := &cobra.Command{
		Use:   "analyze FILE|-",
		Short: "Say from a capture why a connection stalled",
		Long: `Follows every RDMA connection in a pcap or pcapng capture, checks each ICRC, and reports
what went wrong, what it cost and the likely cause, the most serious first.

The exit status is 0 if the capture could be read, 1 if --strict found a fault, and 2 if the
input is no capture, holds no RDMA or is damaged before its end.`,
		Example: `  softrdma analyze stall.pcap
  softrdma analyze stall.pcap --packets --connection 2
  softrdma analyze stall.pcap.gz --html stall.html
  softrdma analyze --strict --json test-run.pcapng
  tcpdump -i eth0 -U -w - udp port 4791 | softrdma analyze -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one capture, or - for standard input: see 'softrdma analyze --help'")
			}
			return flags.check()
		},
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args[0]) },
	}
	cmd.Flags().BoolVar(&flags.json, "json", false, "print the whole report as JSON")
	cmd.Flags().StringVar(&flags.html, "html", "", "also write a page with charts and ladder diagrams to `FILE`")
	cmd.Flags().BoolVar(&flags.packets, "packets", false, "print one annotated line for each packet")
	cmd.Flags().IntSliceVarP(&flags.connections, "connection", "c", nil, "show only the connection with this `NUMBER` (may repeat)")
	cmd.Flags().BoolVar(&flags.strict, "strict", false, "exit with status 1 if there is an error or a warning")
	return cmd
}

func (f *analyzeFlags) check() error {
	if f.json && f.packets {
		return errors.New("--json and --packets both use standard output: choose one")
	}
	if len(f.connections) > 0 && slices.Min(f.connections) < 1 {
		return errors.New("connections are numbered from 1, as the summary shows them")
	}
	return checkOutputName("html", f.html)
}

func (f *analyzeFlags) run(cmd *cobra.Command, name string) error {
	input, err := openCapture(cmd, name)
	if err != nil {
		return err
	}
	defer input.close()
	if err := checkPagePath(f.html); err != nil {
		return err
	}

	// Following packets makes next to no garbage, so a tighter heap costs little time.
	defer debug.SetGCPercent(debug.SetGCPercent(25))

	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	style := render.Style(wantsColour(cmd.OutOrStdout()))
	options := analyze.Options{Trace: f.html != ""}
	if f.packets {
		list := render.PacketList{Out: out, Style: style}
		options.OnPacket = func(p *analyze.Line) {
			if len(f.connections) == 0 || slices.Contains(f.connections, p.Connection) {
				list.Add(p)
			}
		}
	}
	analyzer := analyze.New(options)
	if f.packets {
		input.beforeWaiting = func() {
			analyzer.CatchUp()
			out.Flush()
		}
	} else if isTerminal(cmd.ErrOrStderr()) {
		input.progress = cmd.ErrOrStderr()
	}
	report, err := analyzer.Run(cmd.Context(), input)
	input.clearProgress()
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	if err != nil {
		return fmt.Errorf("%s: %w", input.name, err)
	}
	if report.Packets.RDMA == 0 {
		return fmt.Errorf("%s: %s", input.name, explainNoRDMA(report))
	}
	if err := errors.Join(f.show(out, report, input.name, style), out.Flush()); err != nil {
		return err
	}
	return f.conclude(cmd.ErrOrStderr(), report, input.name)
}

func (f *analyzeFlags) show(out io.Writer, report *analyze.Report, name string, style render.Style) error {
	err := report.Select(f.connections)
	switch {
	case err != nil:
	case f.json:
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	case !f.packets:
		err = render.Summary(out, report, style)
	}
	if err != nil || f.html == "" {
		return err
	}
	page, err := os.Create(f.html)
	if err == nil {
		err = errors.Join(render.HTML(page, filepath.Base(name), report), page.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

// checkPagePath fails before a long analysis does, and keeps a slip such as
// "--html a.pcap b.pcap" from destroying a capture.
func checkPagePath(path string) error {
	if path == "" {
		return nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
	case err == nil && info.IsDir():
		err = fmt.Errorf("%s is a folder", path)
	case err == nil && info.Mode().IsRegular() && isCaptureFile(path):
		err = fmt.Errorf("%s is a capture, which the page would replace", path)
	}
	if err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

func (f *analyzeFlags) conclude(stderr io.Writer, report *analyze.Report, name string) error {
	switch damage := report.Capture.Damage; {
	case report.Capture.Interrupted:
		fmt.Fprintf(stderr, "softrdma: interrupted after %s\n", analyze.Count(report.Packets.Total, "frame"))
		return context.Canceled
	case damage != nil && damage.CutShort:
		fmt.Fprintf(stderr, "softrdma: %s: %s, as when its writer is killed; all before it was read\n", name, damage.Message)
	case damage != nil:
		return fmt.Errorf("%s: %s; the results are for the %s before that", name, damage.Message, analyze.Count(report.Packets.Total, "frame"))
	}
	if f.strict && report.Faults() > 0 {
		return &exitError{status: exitFailed}
	}
	return nil
}

// explainNoRDMA says what a capture does hold, and how to get one that has RDMA.
func explainNoRDMA(report *analyze.Report) string {
	text, advice := "the capture has no packets", ""
	if report.Packets.Total > 0 {
		text = "the capture has no RDMA packets, only these frames: " + render.Contents(report)
	}
	for content := range report.Packets.ByContent {
		if strings.HasPrefix(content, dissect.UnknownLink.String()) {
			advice = "Capture on an Ethernet interface, or with '-i any'"
		}
	}
	if report.Packets.ByContent[dissect.CutRoCE.String()] > 0 {
		advice = "Capture again with a snap length of 400 or more (-s 400)"
	}
	if damage := report.Capture.Damage; damage != nil {
		text += "; " + damage.Message
	}
	return text + ".\n" + cmp.Or(advice, "An RDMA adapter bypasses its network interface: "+
		"capture on the RDMA device (tcpdump -i mlx5_0) or at a mirror port. RoCEv2 is UDP port 4791") + "."
}
