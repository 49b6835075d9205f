package analyze_test

import (
	"bytes"
	"flag"
	"io"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/analyzetest"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
)

// peakHeap analyses traffic as it is made, and returns the most memory that was in use.
func peakHeap(t *testing.T, traffic analyzetest.Traffic, trace bool) (report *analyze.Report, peak uint64) {
	in, out := io.Pipe()
	made := make(chan analyzetest.Losses, 1)
	go func() {
		made <- must(traffic.Write(out))
		out.Close()
	}()
	report = must(analyze.New(analyze.Options{Trace: trace, OnPacket: func(p *analyze.Line) {
		if p.Frame%int64(traffic.Packets/3) == 0 {
			peak = max(peak, heapInUse())
		}
	}}).Run(t.Context(), in))
	losses, got := <-made, counts(report, 0)
	if got[analyze.SequenceNak] != losses.Naks || got[analyze.TimeoutRetransmit] != losses.Timeouts || len(got) != 2 {
		t.Errorf("found %v, want %+v", got, losses)
	}
	return report, peak
}

func TestMemoryFollowsConnections(t *testing.T) {
	testenv.Long(t)
	traffic := analyzetest.Traffic{Packets: 100_000, Connections: 50, MTU: 256, LossEvery: 20}
	_, few := peakHeap(t, traffic, false)
	traffic.Packets *= 10
	if _, many := peakHeap(t, traffic, false); many > few+few/4 {
		t.Errorf("%d bytes for ten times the packets that took %d", many, few)
	}
}

func TestMemoryWithSeveralFiles(t *testing.T) {
	testenv.Long(t)
	peak := func(packets int) (most uint64) {
		traffic := analyzetest.Traffic{Packets: packets, Connections: 50, MTU: 256}
		open := func() (io.ReadCloser, error) {
			in, out := io.Pipe()
			go func() {
				_, err := traffic.Write(out)
				out.CloseWithError(err)
			}()
			return in, nil
		}
		var lines int
		plan := must(lineup.Survey(t.Context(), []lineup.Input{{Name: "a", Open: open}, {Name: "b", Open: open}}))
		must(analyze.New(analyze.Options{OnPacket: func(*analyze.Line) {
			if lines++; lines%(packets/3) == 0 {
				most = max(most, heapInUse())
			}
		}}).Read(t.Context(), plan))
		return most
	}
	if few, many := peak(80_000), peak(320_000); many > few+few/4 {
		t.Errorf("%d bytes for four times the packets that took %d", many, few)
	}
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestThinnedTracesKeepTheTrouble(t *testing.T) {
	testenv.Long(t)
	report, _ := peakHeap(t, analyzetest.Traffic{Packets: 700_000, Connections: 3, MTU: 256, LossEvery: 200}, true)
	var frames []int64
	var naks int64
	for _, trace := range report.Traces {
		for _, p := range trace.Points {
			if frames = append(frames, p.Frame); p.Mark == analyze.Nak {
				naks++
			}
		}
	}
	if want := counts(report, 0)[analyze.SequenceNak]; len(frames) > analyze.MaxPoints+len(report.Traces) || naks != want {
		t.Errorf("%d points with %d NAKs, want all %d", len(frames), naks, want)
	}
	for _, f := range report.Findings {
		if !slices.Contains(frames, f.Frames[0]) {
			t.Errorf("frame %d of %s is gone", f.Frames[0], f.Kind)
		}
	}
}

var (
	sample        = flag.String("sample", "", "the benchmark also writes its capture to this file")
	samplePackets = flag.Int("packets", 400_000, "the size of the benchmark's capture")
)

func BenchmarkAnalyze(b *testing.B) {
	var file bytes.Buffer
	traffic := analyzetest.Traffic{Packets: *samplePackets, Connections: 32, MTU: 1024, LossEvery: 500}
	must(traffic.Write(&file))
	if *sample != "" {
		if err := os.WriteFile(*sample, file.Bytes(), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	b.SetBytes(int64(file.Len()))
	b.ReportAllocs()
	for b.Loop() {
		analyzeFile(b, file.Bytes())
	}
}
