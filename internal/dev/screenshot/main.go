// Screenshot takes a picture of the analyser's page for some captures. It needs Chromium. For the README:
//
//	go run ./internal/dev/screenshot docs/analyze.png wire/testdata/rxe/rc-write-loss.pcap
package main

import (
	"bytes"
	"context"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/chromedp/chromedp"

	"github.com/softrdma/softrdma/internal/dev/browser"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
)

var (
	width  = flag.Int64("width", 1560, "of the picture, in pixels")
	height = flag.Int64("height", 900, "of the picture, in pixels")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() < 2 || !strings.HasSuffix(flag.Arg(0), ".png") {
		log.Fatal("usage: screenshot [-width N] [-height N] FILE.png CAPTURE...")
	}
	if err := run(context.Background(), flag.Arg(0), flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out string, captures []string) error {
	page, err := pageOf(ctx, captures)
	if err != nil {
		return err
	}
	picture, err := pictureOf(ctx, page)
	if err != nil {
		return err
	}
	if picture, err = shrink(picture); err != nil {
		return err
	}
	return os.WriteFile(out, picture, 0o666)
}

func pageOf(ctx context.Context, captures []string) ([]byte, error) {
	var inputs []lineup.Input
	var names []string
	for _, path := range captures {
		names = append(names, filepath.Base(path))
		inputs = append(inputs, lineup.Input{Name: filepath.Base(path), Open: func() (io.ReadCloser, error) { return os.Open(path) }})
	}
	plan, err := lineup.Survey(ctx, inputs)
	if err != nil {
		return nil, err
	}
	report, err := analyze.New(analyze.Options{Trace: true}).Read(ctx, plan)
	if err != nil {
		return nil, err
	}
	var page bytes.Buffer
	err = render.HTML(&page, strings.Join(names, ", "), report)
	return page.Bytes(), err
}

func pictureOf(ctx context.Context, page []byte) ([]byte, error) {
	folder, err := os.MkdirTemp("", "softrdma-screenshot-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "page.html")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		return nil, err
	}
	tab, stop := browser.Start(ctx)
	defer stop()
	if err := chromedp.Do(tab, chromedp.EmulateViewport(*width, *height)); err != nil {
		return nil, err
	}
	if err := browser.Show(tab, path); err != nil {
		return nil, err
	}
	return chromedp.Run(tab, chromedp.CaptureScreenshot())
}
