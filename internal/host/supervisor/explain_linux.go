package supervisor

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/printable"
)

const (
	lineBurst    = 20          // lines that may come at once
	lineInterval = time.Second // and then one this often
)

// An explainer tells the user why things failed, at a limited rate. The engine never waits for it,
// even if nobody reads the output.
type explainer struct {
	lines chan line

	mu      sync.Mutex
	paidTo  time.Time // each line moves this on by lineInterval
	recent  []string  // the latest lines, which are not repeated while more is owed
	skipped int
}

type line struct {
	text    string
	written chan struct{}
}

// newExplainer returns an explainer that writes to w for the life of the process.
func newExplainer(w io.Writer) *explainer {
	e := &explainer{lines: make(chan line, 2*lineBurst)}
	go func() {
		for l := range e.lines {
			if l.text != "" {
				fmt.Fprintln(w, "softrdma:", l.text)
			}
			close(l.written)
		}
	}()
	return e
}

// say waits a while for its line to be written, so that it comes before the program's complaint.
func (e *explainer) say(text string) { await(e.admit(text, time.Now())) }

func (e *explainer) admit(text string, now time.Time) (written chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	owed := max(e.paidTo.Sub(now), 0)
	if owed > (lineBurst-1)*lineInterval || owed > 0 && slices.Contains(e.recent, text) {
		e.skipped++
		return nil
	}
	if owed == 0 {
		e.recent = nil
	}
	e.paidTo, e.recent = now.Add(owed+lineInterval), append(e.recent[max(len(e.recent)-lineBurst, 0):], text)
	return e.queue(printable.Text(text))
}

func (e *explainer) queue(text string) (written chan struct{}) {
	l := line{text, make(chan struct{})}
	select {
	case e.lines <- l:
		return l.written
	default:
		e.skipped++
		return nil
	}
}

// finish says how much was left unsaid, and waits a while for the output.
func (e *explainer) finish() {
	e.mu.Lock()
	var text string
	if e.skipped > 0 {
		text = fmt.Sprintf("lines not shown, being repeats or too many: %d", e.skipped)
	}
	written := e.queue(text)
	e.mu.Unlock()
	await(written)
}

func await(written chan struct{}) {
	if written != nil {
		select {
		case <-written:
		case <-time.After(time.Second):
		}
	}
}
