// Package browser shows a page of the analyser in headless Chromium, which can reach no network.
package browser

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/chromedp/chromedp"
)

// Program is the command that must be installed.
const Program = "chromium"

// Start returns the context of a tab, for chromedp. Chromium starts with the tab's first action, and stop ends it.
func Start(ctx context.Context) (tab context.Context, stop func()) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(Program), chromedp.DisableGPU, chromedp.Flag("disable-lcd-text", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"), chromedp.WSURLReadTimeout(2*time.Minute))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stopProgram := chromedp.NewExecAllocator(ctx, options...)
	tab, closeTab := chromedp.NewContext(ctx)
	return tab, func() {
		closeTab()
		stopProgram()
	}
}

// Show loads the page at an absolute path, and waits until the page has drawn itself.
func Show(tab context.Context, path string) error {
	const outcome = `new Promise((done) => {
		const status = byId("status");
		const poll = () => (status.hidden ? done("") : status.textContent == "Loading…" ? setTimeout(poll, 10) : done(status.textContent));
		poll();
	})`
	if err := chromedp.Do(tab, chromedp.Navigate("file://"+path)); err != nil {
		return err
	}
	problem, err := chromedp.Run(tab, chromedp.Evaluate[string](outcome, chromedp.EvalAwaitPromise))
	if err == nil && problem != "" {
		err = fmt.Errorf("the page says: %s", problem)
	}
	return err
}
