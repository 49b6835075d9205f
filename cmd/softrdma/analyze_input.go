package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/tool/analyze"
)

// A captureInput reads a file or a live pipe, and shows how far it has come.
type captureInput struct {
	name     string
	in       io.Reader
	close    func()
	progress io.Writer // a terminal, or nil
	// beforeWaiting is called when a pipe has kept the reader waiting for a while.
	beforeWaiting func()

	size, done int64 // size is 0 if unknown
	shownAt    time.Time
	shown      bool
}

const (
	// readSize keeps what was read in the processor's cache until it is checked.
	readSize = 128 << 10

	progressEvery = 250 * time.Millisecond
	// lastWords is how long a pipe may still deliver after Ctrl-C, which tcpdump gets too.
	lastWords = 300 * time.Millisecond
)

func shownName(name string) string {
	if name == "-" {
		return "standard input"
	}
	return printable.Text(name)
}

func openCapture(cmd *cobra.Command, name string) (*captureInput, error) {
	c := &captureInput{name: shownName(name), in: cmd.InOrStdin(), close: func() {}, shownAt: time.Now()}
	open := func() (*os.File, error) {
		file, err := os.Open(name)
		if failure, ok := errors.AsType[*os.PathError](err); ok {
			failure.Path = c.name
		}
		return file, err
	}
	if info, err := os.Stat(name); name != "-" && err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		c.in = namedPipe(sync.OnceValues(open))
	} else if name != "-" {
		file, err := open()
		if err != nil {
			return nil, err
		}
		c.in, c.close = file, func() { file.Close() }
	}
	if isTerminal(c.in) {
		return nil, errors.New("the input is a terminal: name a file, or pipe a capture in with 'tcpdump -U -w - | softrdma analyze -'")
	}
	if file, ok := c.in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.IsDir() {
			c.close()
			return nil, fmt.Errorf("%s is a folder: name a capture in it", c.name)
		} else if err == nil && info.Mode().IsRegular() {
			c.size = info.Size()
			return c, nil
		}
	}
	c.in = &livePipe{ctx: cmd.Context(), in: c.in, results: make(chan pipeResult, 1), input: c}
	return c, nil
}

// A namedPipe opens at its first read, which Ctrl-C can abandon: opening waits for a writer.
type namedPipe func() (*os.File, error)

func (open namedPipe) Read(b []byte) (int, error) {
	file, err := open()
	if err != nil {
		return 0, err
	}
	return file.Read(b)
}

func (c *captureInput) Read(b []byte) (int, error) {
	n, err := c.in.Read(b[:min(len(b), readSize)])
	if c.done += int64(n); c.progress != nil && time.Since(c.shownAt) > progressEvery {
		c.shownAt, c.shown = time.Now(), true
		fmt.Fprintf(c.progress, "\r\x1b[KRead %s", analyze.Scaled(float64(c.done), "B", "kB", "MB", "GB", "TB"))
		if c.size > 0 {
			fmt.Fprintf(c.progress, ", %d%%", min(100*c.done/c.size, 100))
		} else {
			fmt.Fprint(c.progress, "; Ctrl-C shows the results")
		}
	}
	return n, err
}

func (c *captureInput) Close() error {
	if c.shown {
		fmt.Fprint(c.progress, "\r\x1b[K")
	}
	c.close()
	return nil
}

// A livePipe reads in another goroutine, since nothing portable interrupts a read of standard input.
type livePipe struct {
	ctx     context.Context
	in      io.Reader
	input   *captureInput
	buffer  [64 << 10]byte
	results chan pipeResult
	waited  time.Duration // since beforeWaiting was last called
	giveUp  <-chan time.Time
	err     error
}

type pipeResult struct {
	n   int
	err error
}

func (p *livePipe) Read(b []byte) (int, error) {
	if p.err != nil {
		return 0, p.err
	}
	room, began := p.buffer[:min(len(b), len(p.buffer))], time.Now()
	go func() {
		n, err := p.in.Read(room)
		p.results <- pipeResult{n, err}
	}()
	idle, interrupted := time.After(progressEvery-p.waited), p.ctx.Done()
	for {
		select {
		case r := <-p.results:
			p.waited, p.err = p.waited+time.Since(began), r.err
			return copy(b, room[:r.n]), r.err
		case <-idle:
			if p.waited, began = 0, time.Now(); p.input.beforeWaiting != nil {
				p.input.beforeWaiting()
			}
		case <-interrupted:
			if interrupted = nil; p.giveUp == nil {
				p.giveUp = time.After(lastWords)
			}
		case <-p.giveUp:
			p.err = p.ctx.Err()
			return 0, p.err
		}
	}
}
