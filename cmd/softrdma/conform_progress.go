package main

import (
	"fmt"
	"io"
	"time"

	"github.com/softrdma/softrdma/conformance"
)

// conformProgress keeps one line up to date on a terminal. Elsewhere it adds a line every few seconds.
type conformProgress struct {
	out                 io.Writer
	terminal            bool
	done, failed, total int
	last                time.Time
}

func newConformProgress(out io.Writer, total int) *conformProgress {
	return &conformProgress{out: out, terminal: isTerminal(out), total: total, last: time.Now()}
}

func (p *conformProgress) add(r conformance.Result) {
	if p.done++; r.Verdict == conformance.Fail {
		p.failed++
	}
	line := fmt.Sprintf("%d of %d cases, %d failed: %s", p.done, p.total, p.failed, r.Name)
	if p.terminal {
		p.clear()
		fmt.Fprint(p.out, line)
	} else if time.Since(p.last) > 5*time.Second {
		p.last = time.Now()
		fmt.Fprintln(p.out, line)
	}
}

func (p *conformProgress) clear() {
	if p.terminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
