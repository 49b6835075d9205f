// Incast runs a 16-to-1 incast on the emulated network, with and without
// DCQCN. It draws the plot of docs/reference/emulation.md and prints that page's table.
//
//	go run ./internal/dev/incast docs/reference/incast.svg
package main

import (
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/softrdma/softrdma/emu"
)

var (
	marking = emu.ECN{Min: 5 << 10, Max: 200 << 10, Probability: 0.01}
	plotted = experiment{
		senders: 16, messages: 32, timeout: 4 * time.Millisecond, interval: 50 * time.Microsecond,
		network: emu.Config{Seed: 1, Rate: 25e9, Queue: 2 << 20},
	}
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 || !strings.HasSuffix(os.Args[1], ".svg") {
		log.Fatal("usage: incast FILE.svg")
	}
	without, with, err := plotted.compare()
	if err == nil {
		err = os.WriteFile(os.Args[1], plot(without, with), 0o666)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(table(without, with))
}

// compare runs the experiment on a switch that only drops, and on one that marks.
func (e experiment) compare() (without, with *outcome, err error) {
	if without, err = e.run(); err == nil {
		e.network.ECN = marking
		with, err = e.run()
	}
	return without, with, err
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// gigabits returns the rate of accepted data between two samples.
func gigabits(from, to sample) float64 {
	return float64(to.useful-from.useful) * 8 / float64(to.at-from.at)
}

func table(without, with *outcome) string {
	text := "| | Without DCQCN | With DCQCN |\n|---|---|---|\n"
	row := func(name string, cell func(*outcome) string) {
		text += fmt.Sprintf("| %s | %s | %s |\n", name, cell(without), cell(with))
	}
	row("Median queue", func(o *outcome) string { return fmt.Sprintf("%d KiB", o.medianQueue()>>10) })
	row("Packets dropped", func(o *outcome) string { return fmt.Sprint(o.last().dropped) })
	row("Goodput", func(o *outcome) string { return fmt.Sprintf("%.1f Gbit/s", gigabits(sample{}, o.last())) })
	row("First and last sender finish at", func(o *outcome) string {
		return fmt.Sprintf("%.0f and %.0f ms", milliseconds(o.finished[0]), milliseconds(o.last().at))
	})
	row("CNPs", func(o *outcome) string { return fmt.Sprint(o.cnps) })
	return text
}
