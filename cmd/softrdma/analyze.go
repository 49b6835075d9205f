package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	json, packets, strict, asFaults bool
	html, annotate, compare         string
	connections                     []int
}

func analyzeCommand() *cobra.Command {
	var flags analyzeFlags
	cmd := &cobra.Command{
		Use:   "analyze FILE...|-",
		Short: "Say from a capture why a connection stalled",
		Long: `Follows every RDMA connection in a pcap or pcapng capture, checks each ICRC, and reports
what went wrong, what it cost and the likely cause, the most serious first.

Several files are read as one capture. Rotated files are joined in any order. Captures from
different points are lined up by their common packets, and the findings then say between
which two points a packet was lost, delayed, marked or rewritten.

The exit status is 0 if the capture could be read, 1 if --strict found a fault, and 2 if the
input is no capture, holds no RDMA or is damaged before its end.`,
		Example: `  softrdma analyze stall.pcap
  softrdma analyze client.pcap server.pcap --annotate both.pcapng
  softrdma analyze failing.pcap --compare working.pcap
  softrdma analyze field.pcap --as-faults
  softrdma analyze stall.pcap --packets --connection 2
  softrdma analyze stall.pcap.gz --html stall.html
  softrdma analyze --strict --json test-run.pcapng
  tcpdump -i eth0 -U -w - udp port 4791 | softrdma analyze -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name one capture or several, or - for standard input: see 'softrdma analyze --help'")
			}
			return flags.check()
		},
		RunE: flags.run,
	}
	cmd.Flags().BoolVar(&flags.json, "json", false, "print the whole report as JSON or, with --packets, one object for each packet")
	cmd.Flags().StringVar(&flags.html, "html", "", "also write a page with charts and ladder diagrams to `FILE`")
	cmd.Flags().BoolVar(&flags.packets, "packets", false, "print one annotated line for each packet")
	cmd.Flags().IntSliceVarP(&flags.connections, "connection", "c", nil, "show only the connection with this `NUMBER` (may repeat)")
	cmd.Flags().BoolVar(&flags.strict, "strict", false, "exit with status 1 if there is an error or a warning")
	cmd.Flags().StringVar(&flags.annotate, "annotate", "", "also write the capture to `FILE` as pcapng, with the findings as packet comments")
	cmd.Flags().StringVar(&flags.compare, "compare", "", "list what differs from the working capture in `FILE`")
	cmd.Flags().BoolVar(&flags.asFaults, "as-faults", false, "print the --fault rules that repeat the capture's losses")
	return cmd
}

func (f *analyzeFlags) check() error {
	if f.packets && (f.asFaults || f.compare != "") || f.asFaults && f.compare != "" && !f.json {
		return errors.New("--packets, --compare and --as-faults each use standard output: choose one")
	}
	if f.asFaults && len(f.connections) > 0 {
		return errors.New("the rules of --as-faults count the packets of all connections: leave out --connection, or filter the capture first")
	}
	if f.html != "" && filepath.Clean(f.html) == filepath.Clean(f.annotate) {
		return errors.New("--html and --annotate need a file each")
	}
	if len(f.connections) > 0 && slices.Min(f.connections) < 1 {
		return errors.New("connections are numbered from 1, as the summary shows them")
	}
	return cmp.Or(checkOutputName("html", f.html), checkOutputName("annotate", f.annotate), checkOutputName("compare", f.compare))
}

func (f *analyzeFlags) run(cmd *cobra.Command, names []string) error {
	// Following packets makes next to no garbage, so a tighter heap costs little time.
	defer debug.SetGCPercent(debug.SetGCPercent(25))

	if err := cmp.Or(checkPagePath(f.html), checkAnnotatedPath(f.annotate, append(slices.Clip(names), f.compare))); err != nil {
		return err
	}
	good, err := f.readGood(cmd)
	if err != nil {
		return err
	}
	inputs, err := openCaptures(cmd, names, f.annotate != "")
	if err != nil {
		return err
	}
	defer inputs.close()

	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	style := render.Style(wantsColour(cmd.OutOrStdout()))
	analyzer := analyze.New(f.options(out, style))
	if f.packets {
		inputs.beforeWaiting = func() {
			analyzer.CatchUp()
			out.Flush()
		}
	} else if isTerminal(cmd.ErrOrStderr()) {
		inputs.progress = cmd.ErrOrStderr()
	}
	plan, report, err := inputs.read(analyzer)
	if err != nil {
		return err
	}
	if good != nil {
		report.Compare(good)
	}
	if err := report.Select(f.connections); err != nil {
		return err
	}
	if err := errors.Join(f.show(out, cmd.ErrOrStderr(), report, style), out.Flush()); err != nil {
		return err
	}
	if err := f.writeFiles(cmd.Context(), plan, report, inputs.title()); err != nil {
		return err
	}
	return f.conclude(cmd.ErrOrStderr(), report)
}

func (f *analyzeFlags) options(out *bufio.Writer, style render.Style) analyze.Options {
	options := analyze.Options{Trace: f.html != "", Remarks: f.annotate != "", Profile: f.compare != "", Rules: f.asFaults}
	if f.packets {
		list := render.PacketList{Out: out, Style: style, JSON: f.json}
		options.OnPacket = func(p *analyze.Line) {
			if len(f.connections) == 0 || slices.Contains(f.connections, p.Connection) {
				list.Add(p)
			}
		}
	}
	return options
}

// readGood reads the capture that --compare names, if it names one.
func (f *analyzeFlags) readGood(cmd *cobra.Command) (*analyze.Report, error) {
	if f.compare == "" {
		return nil, nil
	}
	inputs, err := openCaptures(cmd, []string{f.compare}, false)
	if err != nil {
		return nil, err
	}
	defer inputs.close()
	_, report, err := inputs.read(analyze.New(analyze.Options{Profile: true}))
	if err == nil {
		err = reportDamage(cmd.ErrOrStderr(), report)
	}
	return report, err
}

func (f *analyzeFlags) conclude(stderr io.Writer, report *analyze.Report) error {
	if err := reportDamage(stderr, report); err != nil {
		return err
	}
	if f.strict && report.Faults() > 0 {
		return &exitError{status: exitFailed}
	}
	return nil
}

func reportDamage(stderr io.Writer, report *analyze.Report) error {
	switch damage := report.Capture.Damage; {
	case report.Capture.Interrupted:
		fmt.Fprintf(stderr, "softrdma: interrupted after %s\n", analyze.Count(report.Packets.Total, "frame"))
		return context.Canceled
	case damage != nil && damage.CutShort:
		fmt.Fprintf(stderr, "softrdma: %s: %s, as when its writer is killed; all before it was read\n", damage.File, damage.Message)
	case damage != nil && len(report.Capture.Files) > 0:
		return fmt.Errorf("%s: %s; the results lack the rest of that file", damage.File, damage.Message)
	case damage != nil:
		return fmt.Errorf("%s: %s; the results are for the %s before that", damage.File, damage.Message, analyze.Count(report.Packets.Total, "frame"))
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
	if report.Packets.ByContent[dissect.IWARP.String()] > 0 {
		advice = "This is iWARP, which is RDMA over TCP, and the analyser follows only RoCE and InfiniBand: use Wireshark's filter iwarp_ddp_rdmap"
	}
	if report.Packets.ByContent[dissect.IPoIB.String()] > 0 {
		advice = "An IPoIB interface shows only IP traffic: capture on the RDMA device beneath it (tcpdump -i mlx5_0), or with ibdump"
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
