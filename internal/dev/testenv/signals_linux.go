package testenv

import (
	"os"
	"os/signal"
	"syscall"
)

// Under nohup, or after "go test &" in a script, the programs that tests start would inherit
// ignored signals. A signal that is caught here is back at its default in them.
func init() {
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
}
