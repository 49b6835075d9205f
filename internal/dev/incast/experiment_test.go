package main

import (
	"encoding/xml"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// The times here are virtual, so no figure depends on the machine.
func TestDCQCNKeepsTheQueueShortAndSharesFairly(t *testing.T) {
	testenv.Long(t)
	for name, adjust := range map[string]func(*experiment){
		"as plotted":     func(*experiment) {},
		"with READs":     func(e *experiment) { e.read, e.network.Queue = true, 512<<10 },
		"on a slow link": func(e *experiment) { e.network.Rate, e.timeout, e.interval = 1e9, 25*e.timeout, 25*e.interval },
	} {
		e := plotted
		e.messages = 16
		adjust(&e)
		without, with, err := e.compare()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		utilisation := gigabits(sample{}, with.last()) * 1e9 / float64(e.network.Rate)
		if with.medianQueue() > without.medianQueue()/4 || with.last().dropped > without.last().dropped/2 ||
			!e.read && with.finished[0] < with.last().at/2 || utilisation < 0.6 || without.cnps != 0 {
			t.Errorf("%s:\n%s", name, table(without, with))
		}
		if err := xml.Unmarshal(plot(without, with), new(struct{})); err != nil {
			t.Errorf("%s: the plot is not XML: %v", name, err)
		}
	}
}
