package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const rxeCaptures = "../../wire/testdata/rxe/"

func runAnalyze(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, diagnostics bytes.Buffer
	status = execute(t.Context(), append([]string{"analyze"}, args...), &out, &diagnostics)
	return status, out.String(), diagnostics.String()
}

func TestAnalyzeStatusAndMessages(t *testing.T) {
	healthy, lossy, dir := rxeCaptures+"srq-4qp.pcap", rxeCaptures+"rc-write-loss.pcap", t.TempDir()
	whole, err := os.ReadFile(healthy)
	if err != nil {
		t.Fatal(err)
	}
	write := func(name string, parts ...[]byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, slices.Concat(parts...), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const header, record = 24, 16 + 158
	tcp := slices.Clone(whole[:header+record])
	tcp[header+16+14+9] = 6
	copied := write("copy.pcap", whole)

	for _, test := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{[]string{"--strict", healthy}, 0, "Healthy: no faults (4 connections, 36 RDMA packets", ""},
		{[]string{lossy}, 0, "sequence-nak", ""},
		{[]string{"--strict", lossy}, 1, "sequence-nak", ""},
		{[]string{"-c", "3", healthy}, 0, "\n3  RC 198.18.0.3/0x000017", ""},
		{[]string{"-c", "5", healthy}, 2, "", "there is no connection 5"},
		{[]string{write("cut", whole[:len(whole)-1])}, 0, "35 RDMA packets", "ends inside the record at byte 4482"},
		{[]string{write("damaged", whole[:header+record], bytes.Repeat([]byte{0xff}, 99))}, 2, "1 RDMA packet,", "from byte 198 on"},
		{[]string{write("tcp", tcp)}, 2, "", "no RDMA packets, only these frames: 1 TCP"},
		{[]string{write("none", whole[:header])}, 2, "", "has no packets"},
		{[]string{rxeCaptures + "rc-send.txt"}, 2, "", "it is text that starts"},
		{[]string{write("a\u202eb")}, 2, "", "a\ufffdb: not a pcap"},
		{[]string{"a\x1b[2J"}, 2, "", "open a\ufffd[2J"},
		{[]string{dir}, 2, "", "is a folder"},
		{[]string{}, 2, "", "name one capture"},
		{[]string{"--as-faults", "--packets", healthy}, 2, "", "choose one"},
		{[]string{"--html", "--json", healthy}, 2, "", "--html needs a name"},
		{[]string{"--html", copied, healthy}, 2, "", "is a capture, which the page would replace"},
		{[]string{"--html", filepath.Join(dir, "no", "page"), healthy}, 2, "", "cannot write the page"},
		{[]string{"--html", filepath.Join(dir, "page"), copied}, 0, "Healthy", ""},
	} {
		status, stdout, stderr := runAnalyze(t, test.args...)
		if status != test.status || !strings.Contains(stdout, test.stdout) || !strings.Contains(stderr, test.stderr) ||
			(stdout == "") != (test.stdout == "") || (stderr == "") != (test.stderr == "") {
			t.Errorf("%v: status %d\n%s%s", test.args, status, stdout, stderr)
		}
	}
	if page, _ := os.ReadFile(filepath.Join(dir, "page")); !bytes.Contains(page, []byte("<title>copy.pcap")) {
		t.Error("no page was written")
	}
}

func TestAnalyzePacketsOfOneConnection(t *testing.T) {
	_, stdout, _ := runAnalyze(t, "--packets", "--connection", "2", rxeCaptures+"srq-4qp.pcap")
	var frames []string
	for line := range strings.Lines(stdout) {
		frames = append(frames, strings.Fields(line)[0])
	}
	if got := strings.Join(frames, " "); got != "Frame 2 6 12 16 21 25 29 31" {
		t.Error(got)
	}
}

// Programs depend on these names.
func TestAnalyzeJSON(t *testing.T) {
	_, stdout, _ := runAnalyze(t, "--json", rxeCaptures+"rc-ack-lost.pcap")
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(stdout)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`{"format":1,`, `"packets":{"total":11,"rdma":11,`, `"icrc":{"valid":11,"invalid":0,"unchecked":0}`,
		`"connections":[{"id":1,"transport":"RC","a":{"address":"198.18.0.3","qp":33},"b":{"address":"198.18.0.2","qp":32},"paired_by":"psn"`,
		`"findings":[{"kind":"timeout-retransmit","severity":"warning","count":1,"connection":1,`, `"frames":[5,6],"time":0.545707,"cost":0.542954,"message":`,
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("no %s in %s", want, &compact)
		}
	}
}

// The pipe stays open, as tcpdump's does: packets must show at once, and Ctrl-C must end the command.
func TestAnalyzeLivePipe(t *testing.T) {
	whole, err := os.ReadFile(rxeCaptures + "rc-ack-lost.pcap")
	if err != nil {
		t.Fatal(err)
	}
	stdin, tcpdump := io.Pipe()
	screen, stdout := io.Pipe()
	defer tcpdump.Close()
	go tcpdump.Write(whole) //nolint:errcheck // the lines below show whether it arrived

	var stderr bytes.Buffer
	cmd := analyzeCommand()
	cmd.SetArgs([]string{"--packets", "-"})
	cmd.SetIn(stdin)
	cmd.SilenceUsage = true
	cmd.SetOut(stdout)
	cmd.SetErr(&stderr)
	ctx, interrupt := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- cmd.ExecuteContext(ctx)
		stdout.Close()
	}()
	lines := bufio.NewScanner(screen)
	for range 1 + 11 {
		lines.Scan()
	}
	interrupt()
	if err := <-done; !errors.Is(err, context.Canceled) || !strings.Contains(stderr.String(), "interrupted after 11 frames") {
		t.Errorf("%v, %q", err, &stderr)
	}
}

func TestAnalyzeWaysOut(t *testing.T) {
	lossy, dir := rxeCaptures+"rc-ack-lost.pcap", t.TempDir()
	noted := filepath.Join(dir, "noted.pcapng")
	for _, test := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{[]string{"--as-faults", lossy}, 0, "--fault drop,op=request,psn=2,attempt=1\n", ""},
		{[]string{"--as-faults", "--json", lossy}, 0, `"fault_rules": [`, ""},
		{[]string{"--as-faults", rxeCaptures + "rc-send.pcap"}, 0, "", "shows no loss"},
		{[]string{"--compare", rxeCaptures + "rc-send.pcap", rxeCaptures + "rc-send-ipv6.pcap"}, 0, "is RoCEv2 over IPv6 here, and RoCEv2 over IPv4 there", ""},
		{[]string{"--compare", lossy, lossy}, 0, "are as in", ""},
		{[]string{"--compare", rxeCaptures + "rc-send.txt", lossy}, 2, "", "rc-send.txt: not a pcap"},
		{[]string{"--annotate", noted, lossy}, 0, "timeout-retransmit", ""},
		{[]string{"--annotate", noted, lossy}, 0, "timeout-retransmit", ""},
		{[]string{"--packets", noted}, 0, "[softrdma: warning: timeout-retransmit: 198.18.0.3 timed out", ""},
		{[]string{"--annotate", noted, noted}, 2, "", "would be lost"},
		{[]string{"--annotate", rxeCaptures + "rc-send.pcap", lossy}, 2, "", "would be lost"},
		{[]string{lossy, noted}, 0, "(1 connection, 22 RDMA packets", ""},
		{[]string{lossy, lossy}, 2, "", "is named twice"},
		{[]string{lossy, rxeCaptures + "rc-send.txt"}, 2, "", "rc-send.txt: not a pcap"},
	} {
		status, stdout, stderr := runAnalyze(t, test.args...)
		if status != test.status || !strings.Contains(stdout, test.stdout) || !strings.Contains(stderr, test.stderr) || (stderr == "") != (test.stderr == "") {
			t.Errorf("%v: status %d\n%s%s", test.args, status, stdout, stderr)
		}
	}
}

func TestAnalyzePacketsAsJSON(t *testing.T) {
	_, stdout, _ := runAnalyze(t, "--packets", "--json", rxeCaptures+"rc-ack-lost.pcap")
	var marks []string
	for line := range strings.Lines(stdout) {
		var packet struct{ Note string }
		if err := json.Unmarshal([]byte(line), &packet); err != nil {
			t.Fatal(err)
		}
		marks = append(marks, packet.Note)
	}
	if len(marks) != 11 || marks[5] != "sent again after a timeout" {
		t.Errorf("%q", marks)
	}
}

// A pipe can be read only once, and these need several passes.
func TestAnalyzeReadsAPipeTwice(t *testing.T) {
	whole, err := os.ReadFile(rxeCaptures + "rc-ack-lost.pcap")
	if err != nil {
		t.Fatal(err)
	}
	noted := filepath.Join(t.TempDir(), "noted.pcapng")
	for _, args := range [][]string{{"--annotate", noted, "-"}, {noted, "-"}} {
		var stdout bytes.Buffer
		cmd := analyzeCommand()
		cmd.SetArgs(args)
		cmd.SetIn(bytes.NewReader(whole))
		cmd.SetOut(&stdout)
		if err := cmd.ExecuteContext(t.Context()); err != nil || !strings.Contains(stdout.String(), "timeout-retransmit (1 connection") {
			t.Errorf("%v: %v\n%s", args, err, &stdout)
		}
	}
}
