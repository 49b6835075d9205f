package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
)

// captureSet is the captures of one analysis.
type captureSet struct {
	cmd      *cobra.Command
	inputs   []lineup.Input
	spooled  []*os.File // copies of pipes, for the passes after the first
	progress io.Writer
	// beforeWaiting is called when a pipe has kept the reader waiting for a while.
	beforeWaiting func()
}

// openCaptures checks the names. Several captures, and one that is annotated, are read more than once.
func openCaptures(cmd *cobra.Command, names []string, annotated bool) (*captureSet, error) {
	set := &captureSet{cmd: cmd}
	var seen []os.FileInfo
	for i, name := range names {
		info, err := os.Stat(name)
		if slices.Contains(names[:i], name) || err == nil && slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return nil, fmt.Errorf("%s is named twice", printable.Text(name))
		}
		if err == nil {
			seen = append(seen, info)
		}
		input := lineup.Input{Name: shownName(name), Open: func() (io.ReadCloser, error) { return set.open(name) }}
		if isPipe := name == "-" || err == nil && !info.Mode().IsRegular() && !info.IsDir(); isPipe && (annotated || len(names) > 1) {
			input.Open = set.spool(name, len(names) > 1)
		}
		set.inputs = append(set.inputs, input)
	}
	return set, nil
}

func (s *captureSet) open(name string) (io.ReadCloser, error) {
	c, err := openCapture(s.cmd, name)
	if err != nil {
		return nil, err
	}
	if c.progress = s.progress; len(s.inputs) == 1 {
		c.beforeWaiting = s.beforeWaiting
	}
	return c, nil
}

// spool copies a pipe to a temporary file: as the first pass reads it or, if whole is set, ahead of that pass.
func (s *captureSet) spool(name string, whole bool) func() (io.ReadCloser, error) {
	var file *os.File
	again := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, 0, math.MaxInt64)), nil }
	return func() (io.ReadCloser, error) {
		if file != nil {
			return again()
		}
		pipe, err := s.open(name)
		if err != nil {
			return nil, err
		}
		if file, err = os.CreateTemp("", "softrdma-*.pcap"); err != nil {
			pipe.Close()
			return nil, fmt.Errorf("%s has to be read twice, and cannot be kept: %w", shownName(name), err)
		}
		if s.spooled = append(s.spooled, file); !whole {
			return struct {
				io.Reader
				io.Closer
			}{io.TeeReader(pipe, file), pipe}, nil
		}
		defer pipe.Close()
		if _, err := io.Copy(file, pipe); err != nil {
			return nil, fmt.Errorf("%s: %w", shownName(name), err)
		}
		return again()
	}
}

func (s *captureSet) close() {
	for _, file := range s.spooled {
		file.Close()
		os.Remove(file.Name())
	}
}

// read analyses the captures. It fails if they hold no RDMA.
func (s *captureSet) read(analyzer *analyze.Analyzer) (*lineup.Plan, *analyze.Report, error) {
	var report *analyze.Report
	plan, err := lineup.Survey(s.cmd.Context(), s.inputs)
	if err == nil {
		report, err = analyzer.Read(s.cmd.Context(), plan)
	}
	switch {
	case errors.Is(err, context.Canceled):
		err = context.Canceled
	case err == nil && report.Packets.RDMA == 0:
		err = fmt.Errorf("%s: %s", s.list(func(name string) string { return name }), explainNoRDMA(report))
	}
	return plan, report, err
}

func (s *captureSet) title() string { return s.list(filepath.Base) }

func (s *captureSet) list(show func(string) string) string {
	const most = 3
	var names []string
	for _, input := range s.inputs[:min(len(s.inputs), most)] {
		names = append(names, show(input.Name))
	}
	if more := len(s.inputs) - most; more > 0 {
		names = append(names, fmt.Sprint("and ", more, " more"))
	}
	return strings.Join(names, ", ")
}
