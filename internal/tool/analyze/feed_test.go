package analyze_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"sync"
	"testing"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/analyzetest"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
)

// feeds are options that make the analyser read ahead, and that keep it in step.
var feeds = map[string]analyze.Options{"ahead": {}, "in step": {OnPacket: func(*analyze.Line) {}}}

func lossyCapture(packets int) []byte {
	var file bytes.Buffer
	must(analyzetest.Traffic{Packets: packets, Connections: 4, MTU: 256, LossEvery: 100}.Write(&file))
	return file.Bytes()
}

func TestReadingAheadChangesNoResult(t *testing.T) {
	for name, file := range map[string][]byte{
		"more frames than the batches hold": lossyCapture(10_000),
		"payloads that are decoded":         must(os.ReadFile("testdata/nvme-host.pcap.gz")),
	} {
		report := func(feed string) []byte {
			return must(json.Marshal(must(analyze.New(feeds[feed]).Run(t.Context(), bytes.NewReader(file)))))
		}
		if ahead, inStep := report("ahead"), report("in step"); !bytes.Equal(ahead, inStep) {
			t.Errorf("%s: ahead\n%s\nand in step\n%s", name, ahead, inStep)
		}
	}
}

// A canceller is an empty input that ends a context when it is reached.
type canceller context.CancelFunc

func (c canceller) Read([]byte) (int, error) {
	c()
	return 0, io.EOF
}

func TestInterruptionKeepsWhatWasRead(t *testing.T) {
	file := lossyCapture(10_000)
	half, whole := analyzeFile(t, file[:len(file)/2]).Packets.Total, analyzeFile(t, file).Packets.Total
	for name, options := range feeds {
		ctx, cancel := context.WithCancel(t.Context())
		in := io.MultiReader(bytes.NewReader(file[:len(file)/2]), canceller(cancel), bytes.NewReader(file[len(file)/2:]))
		report := must(analyze.New(options).Run(ctx, in))
		if n := report.Packets.Total; !report.Capture.Interrupted || n < half || n == whole {
			t.Errorf("%s: interrupted is %v after %d of %d frames, want true soon after %d", name, report.Capture.Interrupted, n, whole, half)
		}
	}
}

// The stages ask these questions while the feed makes its pass, so the race detector judges this test too.
func TestAPlanAnswersDuringAPass(t *testing.T) {
	file := lossyCapture(100)
	plan := must(lineup.Survey(t.Context(), []lineup.Input{input("a", file), input("b", file)}))
	var pass sync.WaitGroup
	defer pass.Wait()
	pass.Go(func() {
		reader := plan.Open()
		defer reader.Close()
		reader.Next()
	})
	point := plan.Points[0]
	if at := point.Files[0].Last; point.FileAt(at).Name != "a" || !point.Ran(at, at) {
		t.Error("the point disowns its last frame")
	}
}
