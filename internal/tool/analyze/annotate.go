package analyze

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/wire/capture"
)

// Annotator is the application that an annotated capture names as its writer.
const Annotator = "softrdma analyze"

// maxRemarks bounds the marked packets that are kept for [Report.Annotate].
const maxRemarks = 1 << 20

// A remark is a packet that the analysis has marked.
type remark struct {
	frame int64
	mark  Mark
}

// kindsOfMarks names the finding that a marked packet counts towards.
var kindsOfMarks = map[Mark]Kind{
	Timeout: TimeoutRetransmit, Retry: ReadRetry, Nak: SequenceNak, NotReady: RNRNak, Congested: Congestion,
	Damaged: BadICRC, Reused: PSNReuse, Fatal: FatalNak, Rejected: CMReject, Failed: NVMeError,
}

// Annotate writes the plan's frames as one pcapng file, with the findings as comments. A frame
// that a finding lists gets its words, and any other marked packet gets its mark. The report needs [Options.Remarks].
func (r *Report) Annotate(ctx context.Context, plan *lineup.Plan, out io.Writer) error {
	comments := map[int64][]string{}
	for _, f := range r.Findings {
		text := fmt.Sprintf("softrdma: %s: %s: %s.", f.Severity, f.Kind, f.Message)
		if f.Cause != "" {
			text += " Likely cause: " + f.Cause + "."
		}
		for _, frame := range f.Frames {
			comments[frame] = append(comments[frame], text)
		}
	}
	slices.SortStableFunc(r.remarks, func(x, y remark) int { return int(x.frame - y.frame) })
	w, remarks := capture.NewRewriter(out, Annotator), r.remarks
	err := eachFrame(ctx, plan, r.Packets.Total, func(number int64, frame *lineup.Frame) {
		texts := comments[number]
		for ; len(remarks) > 0 && remarks[0].frame <= number; remarks = remarks[1:] {
			if kind, known := kindsOfMarks[remarks[0].mark]; len(texts) == 0 && known {
				texts = []string{fmt.Sprintf("softrdma: %s: %v", kind, remarks[0].mark)}
			} else if len(texts) == 0 {
				texts = []string{fmt.Sprintf("softrdma: %v", remarks[0].mark)}
			}
		}
		w.Write(plan.Points[frame.Point].Files[0].Name, frame.Record, texts...)
	})
	if err != nil {
		return err
	}
	return w.Flush()
}

// eachFrame makes another pass over the plan, as far as a frame.
func eachFrame(ctx context.Context, plan *lineup.Plan, last int64, visit func(number int64, frame *lineup.Frame)) error {
	reader := plan.Open()
	defer reader.Close()
	for number := int64(1); number <= last && (number%1024 != 0 || ctx.Err() == nil); number++ {
		frame := reader.Next()
		if frame == nil {
			return reader.Err()
		}
		visit(number, frame)
	}
	return ctx.Err()
}

// placeFrames gives each frame that a finding lists its file and its number there.
func (r *Report) placeFrames(ctx context.Context, plan *lineup.Plan) error {
	places, last := map[int64]*FramePlace{}, int64(0)
	for _, f := range r.Findings {
		for _, frame := range f.Frames {
			places[frame], last = nil, max(last, frame)
		}
	}
	err := eachFrame(ctx, plan, last, func(number int64, frame *lineup.Frame) {
		if _, listed := places[number]; listed {
			places[number] = &FramePlace{File: frame.File.Name, Frame: frame.Number}
		}
	})
	for i := range r.Findings {
		f := &r.Findings[i]
		for _, frame := range f.Frames {
			if at := places[frame]; at != nil {
				f.Places = append(f.Places, *at)
			}
		}
	}
	return err
}
