package peer

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/base/wake"
	"github.com/softrdma/softrdma/wire"
)

const (
	// previewLen is how much of a message is shown.
	previewLen = 64
	// maxWaiting is how many lines may wait for a slow reader. The device never waits for one.
	maxWaiting = 1 << 16
)

// A log turns packets into lines, and prints them from a goroutine of its own.
type log struct {
	diagnostics io.Writer
	lines       chan line
	printed     chan struct{}
	arrival     wake.Signal

	mu                      sync.Mutex
	closed                  bool
	messages, drops, unseen uint64

	// The SEND or WRITE in progress.
	first   wire.Headers
	length  int
	preview []byte
}

type line struct {
	text       string
	diagnostic bool
}

func newLog(out, diagnostics io.Writer) *log {
	l := &log{diagnostics: diagnostics, lines: make(chan line, maxWaiting), printed: make(chan struct{}), arrival: wake.NewSignal()}
	go func() {
		defer close(l.printed)
		for line := range l.lines {
			if line.diagnostic {
				fmt.Fprintln(diagnostics, "softrdma:", printable.Text(line.text))
			} else {
				fmt.Fprintln(out, line.text)
			}
		}
	}()
	return l
}

func (l *log) print(next line, counter *uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if counter != nil {
		*counter++
	}
	select {
	case l.lines <- next:
	default:
		l.unseen++
	}
}

func (l *log) dropped(sentence string) { l.print(line{sentence, true}, &l.drops) }

// used prints a request when its last packet has come.
func (l *log) used(p *wire.Packet) {
	if !p.Opcode.Has(wire.IsRequest) || p.DestQP == wire.ManagementQPN {
		return
	}
	if p.Opcode.Has(wire.IsFirst) {
		l.first, l.length, l.preview = p.Headers, 0, l.preview[:0]
	}
	l.length += len(p.Payload)
	l.preview = append(l.preview, p.Payload[:min(len(p.Payload), previewLen-len(l.preview))]...)
	if p.Opcode.Has(wire.IsLast) {
		l.print(line{text: fmt.Sprintf("PSN %d: %s", l.first.PSN, l.describe(p))}, &l.messages)
		l.arrival.Set()
	}
}

func (l *log) describe(last *wire.Packet) string {
	op, reth, atomic := last.Opcode, l.first.RETH, last.AtomicETH
	var text string
	switch {
	case op == wire.RCFetchAdd:
		return fmt.Sprintf("FETCH_ADD at %#x, add %#x", atomic.Addr, atomic.SwapAdd)
	case op == wire.RCCompareSwap:
		return fmt.Sprintf("COMPARE_SWAP at %#x, compare %#x, swap %#x", atomic.Addr, atomic.Compare, atomic.SwapAdd)
	case op == wire.RCReadRequest:
		return fmt.Sprintf("READ %d bytes at %#x", reth.Length, reth.Addr)
	case op == wire.RCFlush:
		return fmt.Sprintf("FLUSH %d bytes at %#x", reth.Length, reth.Addr)
	case op == wire.RCAtomicWrite:
		text = fmt.Sprintf("ATOMIC_WRITE at %#x", reth.Addr)
	case op.Has(wire.IsWrite):
		text = fmt.Sprintf("WRITE %d bytes at %#x", l.length, reth.Addr)
	default:
		text = fmt.Sprintf("SEND %d bytes", l.length)
	}
	if op.Has(wire.HasImm) {
		text += fmt.Sprintf(", immediate %#x", last.Imm)
	}
	return text + show(l.preview, l.length)
}

// show gives the start of some bytes as quoted text, if they are text, or else in hexadecimal.
func show(start []byte, length int) string {
	format, text := ": %q", string(start)
	switch {
	case length == 0:
		return ""
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) && !unicode.IsSpace(c) }):
		format = ": %x"
	}
	if length > len(start) {
		format += "..."
	}
	return fmt.Sprintf(format, start)
}

// await returns once so many messages have arrived in all.
func (l *log) await(ctx context.Context, messages uint64) error {
	for {
		l.mu.Lock()
		enough := l.messages >= messages
		l.mu.Unlock()
		if enough {
			return nil
		}
		if err := wake.Await(ctx, l.arrival); err != nil {
			return err
		}
	}
}

func (l *log) close() (messages, drops uint64) {
	l.mu.Lock()
	l.closed = true
	close(l.lines)
	l.mu.Unlock()
	if <-l.printed; l.unseen > 0 {
		fmt.Fprintf(l.diagnostics, "softrdma: lines not shown, because the output was read too slowly: %d\n", l.unseen)
	}
	return l.messages, l.drops
}
