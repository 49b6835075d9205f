package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/softrdma/softrdma/internal/base/printable"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
	"github.com/softrdma/softrdma/internal/tool/analyze/replay"
	"github.com/softrdma/softrdma/wire/capture"
)

func (f *analyzeFlags) show(out, stderr io.Writer, report *analyze.Report, style render.Style) error {
	switch {
	case f.packets:
		return nil
	case f.json:
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	case f.asFaults:
		showRules(out, stderr, report.Rules)
		return nil
	}
	if err := render.Summary(out, report, style); err != nil || f.compare == "" {
		return err
	}
	return render.Differences(out, printable.Text(f.compare), report.Differences, style)
}

// showRules keeps standard output to the rules, so that a shell can put it into a command line.
func showRules(out, stderr io.Writer, rules []string) {
	for _, rule := range rules[:min(len(rules), replay.MaxRules)] {
		fmt.Fprintln(out, "--fault", rule)
	}
	if len(rules) == 0 {
		fmt.Fprintln(stderr, "softrdma: the capture shows no loss, so there are no rules")
	} else if len(rules) > replay.MaxRules {
		fmt.Fprintf(stderr, "softrdma: these are the first %d of %s, since a device takes no more; --json gives them all\n",
			replay.MaxRules, analyze.Count(int64(len(rules)), "rule"))
	}
}

func (f *analyzeFlags) writeFiles(ctx context.Context, plan *lineup.Plan, report *analyze.Report, title string) error {
	write := func(path, what string, fill func(io.Writer) error) error {
		if path == "" {
			return nil
		}
		file, err := os.Create(path)
		if err == nil {
			err = errors.Join(fill(file), file.Close())
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", what, err)
		}
		return nil
	}
	if report.Capture.Interrupted {
		ctx = context.WithoutCancel(ctx) // Ctrl-C ends a live capture, and asks for the results so far
	}
	return errors.Join(
		write(f.html, "the page", func(w io.Writer) error { return render.HTML(w, title, report) }),
		write(f.annotate, "the annotated capture", func(w io.Writer) error { return report.Annotate(ctx, plan, w) }))
}

// checkPagePath fails before a long analysis does, and keeps a slip such as
// "--html a.pcap b.pcap" from destroying a capture.
func checkPagePath(path string) error {
	info, err := statOutput(path)
	if info != nil {
		if _, isCapture := writerOf(path); isCapture {
			err = fmt.Errorf("%s is a capture, which the page would replace", path)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

// checkAnnotatedPath does the same for "--annotate a.pcap b.pcap". It lets an earlier annotated capture be replaced.
func checkAnnotatedPath(path string, inputs []string) error {
	info, err := statOutput(path)
	if info != nil {
		writer, isCapture := writerOf(path)
		if isCapture && writer != analyze.Annotator || slices.ContainsFunc(inputs, func(name string) bool { return isFile(name, info) }) {
			err = fmt.Errorf("%s is a capture, which would be lost: name a new file", path)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the annotated capture: %w", err)
	}
	return nil
}

// statOutput returns a regular file that writing to the path would replace, or why nothing can be written there.
func statOutput(path string) (os.FileInfo, error) {
	if path == "" {
		return nil, nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
	case err == nil && info.IsDir():
		err = fmt.Errorf("%s is a folder", path)
	case err == nil && info.Mode().IsRegular():
		return info, nil
	}
	return nil, err
}

func isFile(name string, info os.FileInfo) bool {
	other, err := os.Stat(name)
	return err == nil && os.SameFile(info, other)
}

// writerOf reports whether the file is a capture, and names the application that wrote it.
func writerOf(path string) (application string, isCapture bool) {
	file, err := os.Open(path)
	if err != nil {
		return "", false
	}
	defer file.Close()
	reader, err := capture.NewReader(file)
	if err != nil {
		return "", false
	}
	_, _ = reader.Next() // an empty or a damaged capture is a capture all the same
	return reader.Application(), true
}
