package render_test

import (
	"bufio"
	"bytes"
	"io"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/analyzetest"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

func rxeCapture(t *testing.T, name string) []byte {
	t.Helper()
	b, err := os.ReadFile("../../../../wire/testdata/rxe/" + name + ".pcap")
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// commented is a capture of one packet.
func commented(comment string) io.Reader {
	var file bytes.Buffer
	p := wire.Packet{IP: wire.IP{Src: netip.MustParseAddr("198.18.0.1"), Dst: netip.MustParseAddr("198.18.0.2")}}
	w := capture.NewWriter(&file)
	w.Record(time.Unix(1, 0), wire.Outbound, p.Append(nil), comment)
	w.Flush()
	return &file
}

func texts(t *testing.T, in io.Reader) (summary, packets string) {
	t.Helper()
	var first, second strings.Builder
	list := render.PacketList{Out: bufio.NewWriter(&second)}
	report, err := analyze.New(analyze.Options{OnPacket: list.Add}).Run(t.Context(), in)
	if err != nil || render.Summary(&first, report, false) != nil || list.Out.Flush() != nil {
		t.Fatal(err)
	}
	return first.String(), second.String()
}

// The manual shows this very output.
func TestTheManualsExample(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/reference/analyze.md")
	if err != nil {
		t.Fatal(err)
	}
	summary, packets := texts(t, bytes.NewReader(rxeCapture(t, "rc-ack-lost")))
	lines := strings.SplitAfter(packets, "\n")
	for _, want := range []string{summary, lines[0], lines[5] + lines[6] + lines[7]} {
		if !strings.Contains(strings.ReplaceAll(string(manual), "\r", ""), want) {
			t.Errorf("docs/reference/analyze.md lacks:\n%s", want)
		}
	}
}

func TestSummaryFitsAScreen(t *testing.T) {
	var file bytes.Buffer
	if _, err := (analyzetest.Traffic{Packets: 20_000, Connections: 500, MTU: 256, LossEvery: 5}).Write(&file); err != nil {
		t.Fatal(err)
	}
	summary, _ := texts(t, &file)
	if lines := strings.Count(summary, "\n"); lines > 24 || !strings.Contains(summary, "and 494 more") {
		t.Errorf("%d lines:\n%s", lines, summary)
	}
}

func TestCommentsCannotDriveTheTerminal(t *testing.T) {
	summary, packets := texts(t, commented("fault: drop \x1b[2J\u202e\r\u009b%s"))
	for _, text := range []string{summary, packets} {
		if strings.ContainsAny(text, "\x1b\u202e\r\u009b") || !strings.Contains(text, "[2J") {
			t.Errorf("%q", text)
		}
	}
}
