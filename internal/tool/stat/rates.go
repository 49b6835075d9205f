// Package stat is "softrdma stat": the rates between two reports of running devices, and a report as text.
package stat

import "github.com/softrdma/softrdma/internal/host/status"

// SetRates fills in the rates since an earlier report. What that lacks has counted from zero.
func SetRates(r *status.Report, earlier status.Report) {
	type key struct {
		pid        int
		node, name string
	}
	olds := make(map[key]status.Device, len(earlier.Devices))
	for _, old := range earlier.Devices {
		olds[key{old.PID, old.Node, old.Name}] = old
	}
	for i := range r.Devices {
		d := &r.Devices[i]
		before := olds[key{d.PID, d.Node, d.Name}]
		if before.Seconds >= d.Seconds { // another process had the ID
			before = status.Device{}
		}
		seconds := d.Seconds - before.Seconds
		setRates(&d.Counts, before.Counts, seconds)
		qps := make(map[uint32]status.Counts, len(before.QPs))
		for _, qp := range before.QPs {
			qps[qp.Number] = qp.Counts
		}
		for j := range d.QPs {
			setRates(&d.QPs[j].Counts, qps[d.QPs[j].Number], seconds)
		}
	}
}

func setRates(c *status.Counts, before status.Counts, seconds float64) {
	rate := func(name string) float64 {
		if c.Counters[name] <= before.Counters[name] || seconds <= 0 {
			return 0
		}
		return float64(c.Counters[name]-before.Counters[name]) / seconds
	}
	c.SendRate, c.RecvRate = rate("bytes-sent"), rate("bytes-received")
}
