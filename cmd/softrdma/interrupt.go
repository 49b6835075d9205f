package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// echoTime is how long a repeated SIGINT still counts as the first. Programs such as timeout
	// send one to their child and another to its process group.
	echoTime = 100 * time.Millisecond
	// patience is how long stopping may take before the user hears how to force it.
	patience = 3 * time.Second
)

// An interruption is the signal that ended a command's context.
type interruption syscall.Signal

func (interruption) Error() string { return "interrupted" }

// Is lets an interruption stand for the context's own error.
func (interruption) Is(err error) bool { return err == context.Canceled }

// status is the one that a shell gives a program that died of the signal.
func (i interruption) status() int { return 128 + int(i) }

// catchInterrupts calls stop at the first signal, and ends the process at a second Ctrl-C.
//
// Only SIGINT after SIGINT counts as a second, because a command that has started itself again in
// a namespace gets one Ctrl-C twice: as SIGINT from the terminal, and as SIGTERM from its parent.
func catchInterrupts(stop context.CancelCauseFunc) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		s := <-signals
		stop(interruption(s.(syscall.Signal)))
		for s != syscall.SIGINT {
			s = <-signals
		}
		first := time.Now()
		time.AfterFunc(patience, func() { fmt.Fprintln(os.Stderr, "softrdma: still stopping; Ctrl-C again ends it at once") })
		for s := range signals {
			if s == syscall.SIGINT && time.Since(first) > echoTime {
				os.Exit(interruption(syscall.SIGINT).status())
			}
		}
	}()
}
