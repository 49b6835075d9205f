package render_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/softrdma/softrdma/internal/dev/browser"
	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/analyzetest"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
)

// A tab is a page in Chromium. Its methods end the test if they fail.
type tab struct {
	*testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) context.Context {
	testenv.Long(t)
	testenv.Programs(t, browser.Program)
	ctx, stop := browser.Start(context.Background())
	t.Cleanup(stop)
	tab{t, ctx}.do(chromedp.EmulateViewport(1500, 900))
	return ctx
}

func open(ctx context.Context, t *testing.T, name string, in io.Reader) tab {
	t.Helper()
	report, err := analyze.New(analyze.Options{Trace: true}).Run(ctx, in)
	if err != nil {
		t.Fatal(err)
	}
	var page bytes.Buffer
	if err := render.HTML(&page, name, report); err != nil {
		t.Fatal(err)
	}
	if page.Len() > 5<<20 {
		t.Errorf("the page has %d bytes", page.Len())
	}
	path := filepath.Join(t.TempDir(), "page.html")
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	b := tab{t, ctx}
	if err := browser.Show(ctx, path); err != nil {
		t.Fatal(err)
	}
	b.text(`(window.problems = [], addEventListener("error", (e) => problems.push(e.message)))`)
	t.Cleanup(func() { b.expect(`"problems: " + problems.length + problems`, "problems: 0") })
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b tab) text(script string) string {
	b.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("Promise.resolve("+script+").then(String)", chromedp.EvalAwaitPromise))
	if err != nil {
		b.Fatalf("%s: %v", script, err)
	}
	return text
}

func (b tab) number(script string) float64 {
	b.Helper()
	n, err := strconv.ParseFloat(b.text(script), 64)
	if err != nil {
		b.Fatalf("%s: %v", script, err)
	}
	return n
}

func (b tab) expect(script string, parts ...string) {
	b.Helper()
	got := b.text(script)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			b.Errorf("%s lacks %q:\n%s", script, part, got)
		}
	}
}

// click first checks that the element is there, since chromedp would wait for it.
func (b tab) click(selector string) {
	b.Helper()
	b.text("document.querySelector(" + strconv.Quote(selector) + ").tagName")
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// at returns where the first chart has drawn something.
func (b tab) at(look string) (x, y float64) {
	b.Helper()
	point := "shown.charts.plots[0].drawn.find((d) => d.look === looks." + look + ")"
	const box = "shown.charts.plots[0].canvas.getBoundingClientRect()"
	return b.number(point + ".x + " + box + ".left"), b.number(point + ".y + " + box + ".top")
}

const ladderText = `byId("ladder").textContent`

func TestPage(t *testing.T) {
	ctx := startBrowser(t)
	for name, ladder := range map[string][]string{
		"rc-write-loss":  {"WRITE_MIDDLE +30: did not arrive", "NAK (PSN sequence error) +30", "+30: sent again"},
		"rc-read-loss":   {"+12: after a gap", "READ_REQUEST +11: asked for again"},
		"rc-rnr":         {"RNR NAK (wait 640µs) +2"},
		"rc-no-response": {"sent again after a timeout"},
		"cm-reject":      {"CM REQ", "CM REJ"},
		"cm-rping":       {"CM REQ", "CM RTU", "READ_REQUEST +0"},
		"ud-send":        {"UD_SEND_ONLY, 500 B"},
	} {
		t.Run(name, func(t *testing.T) {
			b := open(ctx, t, name+".pcap", bytes.NewReader(rxeCapture(t, name)))
			b.expect(ladderText, ladder...)
		})
	}

	t.Run("text stays text", func(t *testing.T) {
		const markup = `</script><img src=x>"'`
		b := open(ctx, t, markup, commented("fault: drop "+markup))
		b.expect(`document.title`, markup)
		b.expect(`byId("findings").textContent`, markup)
		b.expect(`"images: " + document.images.length`, "images: 0")
	})

	t.Run("more packets than the page keeps", func(t *testing.T) {
		in, out := io.Pipe()
		go func() {
			_, err := analyzetest.Traffic{Packets: 2 * analyze.MaxPoints, Connections: 2, MTU: 256, LossEvery: 1500}.Write(out)
			out.CloseWithError(err)
		}()
		b := open(ctx, t, "long.pcapng", in)
		b.expect(`byId("thinned").textContent`, "packets are kept")

		const span = "shown.charts.to - shown.charts.from"
		whole := b.number(span)
		x, y := b.at("nak")
		b.do(chromedp.MouseClickXY(x, y))
		b.expect(ladderText, "NAK (PSN sequence error)", "did not arrive")
		b.do(chromedp.DragAndDropXY(x, y, x+40, y))
		if zoomed := b.number(span); zoomed > whole/5 {
			t.Errorf("dragging shows %v s of %v", zoomed, whole)
		}
		b.click("#zoom-ladder")
		b.click("#zoom-all")
		b.click("#later")
		if again := b.number(span); again != whole {
			t.Errorf("%v s, want %v", again, whole)
		}

		b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "0x101"))
		b.expect(`byId("connection-count").textContent`, "1 of 2")
		b.click("#connections tbody tr")
		b.expect(`byId("title").textContent`, "#2 RC 198.18.0.1/0x800001 ⇄ 198.18.0.2/0x000101")
	})

	t.Run("500 connections", func(t *testing.T) {
		var file bytes.Buffer
		if _, err := (analyzetest.Traffic{Packets: 20_000, Connections: 500, Clients: 12, MTU: 256, LossEvery: 500}).Write(&file); err != nil {
			t.Fatal(err)
		}
		b := open(ctx, t, "crowd.pcapng", &file)
		const firstRow = `document.querySelector("#connections tbody tr").innerText`
		b.expect(firstRow, strings.ToUpper(b.text("data.report.findings[0].kind")))
		b.click("#connections th button")
		b.click("#connections th button")
		b.expect(firstRow, "500\t")
		b.click("#hosts button.warning")
		if n := b.number("shown.table.items.length"); n < 41 || n > 42 {
			t.Errorf("one of 12 clients has %v connections", n)
		}
	})

	t.Run("a phone", func(t *testing.T) {
		tab{t, ctx}.do(chromedp.EmulateViewport(400, 1500))
		b := open(ctx, t, "rc-rnr.pcap", bytes.NewReader(rxeCapture(t, "rc-rnr")))
		if width := b.number("document.documentElement.scrollWidth"); width > 400 {
			t.Errorf("the page is %v pixels wide", width)
		}
	})
}
