package supervisor

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/status"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/roce"
)

// status describes the devices that are plugged in, and the run or the cluster.
func (s *supervisor) status() *status.Report {
	report := &status.Report{Format: status.Format, Devices: []status.Device{}}
	common := status.Device{
		PID: knownPID, In: s.config.Name, Command: append([]string{}, s.config.Command...),
		Seconds: time.Since(s.started).Seconds(), Supervisor: status.Measure(),
	}
	for _, d := range s.devices() {
		if verbs := d.current(); verbs != nil {
			described := common
			described.Name, described.Node = d.Name, d.host.name
			describeDevice(&described, verbs)
			if d.rail != nil {
				described.Port = portStatus(d.rail)
			}
			report.Devices = append(report.Devices, described)
		}
	}
	findings := slices.DeleteFunc(s.log.stream.Findings(), func(f diag.Finding) bool { return f.Severity == diag.Note })
	if c := s.cluster; c != nil {
		report.Clusters = []status.Cluster{{
			PID: knownPID, Name: common.In, Command: common.Command, Seconds: common.Seconds, Namespaces: c.site != nil,
			Lossless: !c.Lossy, Rate: c.Rate, Latency: c.Latency.Seconds(),
			Nodes: s.nodeStatus(), Faults: s.rules.list(target{}, s.devices()), Findings: findings,
		}}
	} else {
		report.Runs = []status.Run{{
			PID: knownPID, Name: common.In, Command: common.Command, Seconds: common.Seconds, Unplugged: s.hosts[0].unplugged(), Findings: findings,
		}}
	}
	return report
}

func (s *supervisor) nodeStatus() (nodes []status.Node) {
	for _, h := range s.hosts {
		n := status.Node{Name: h.name, Alive: !h.dead.Load(), Partition: s.cluster.sides[h.index]}
		if n.Alive {
			n.Unplugged = h.unplugged()
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func (h *host) unplugged() (names []string) {
	for _, d := range h.devices {
		if d.current() == nil {
			names = append(names, d.Name)
		}
	}
	return names
}

func portStatus(r *rail) *status.Port {
	p := r.port.Stats()
	return &status.Port{
		Sent: p.Sent, Delivered: p.Delivered, Queued: p.Queued, Peak: p.Peak, Pauses: p.Pauses, Paused: p.Paused.Seconds(),
		Marked: p.Marked, Dropped: p.Dropped, Cut: p.Cut,
	}
}

func describeDevice(d *status.Device, verbs *uverbs.Device) {
	n := verbs.NIC()
	d.Link, d.Addrs, d.QPs = n.Link().Name, n.Addrs(), []status.QP{}
	n.Lock()
	defer n.Unlock()
	d.Up, d.MTU, d.Counts, d.CQs = n.PortUp(), n.Engine().MTU(), counts(n.Engine().Counters()), verbs.CQs()
	cm := n.CM().Counters()
	d.CMIDs, d.CM = cm.IDs, status.CM{
		Exchanges: cm.Exchanges, Sent: cm.Sent, Received: cm.Received, Repeats: cm.Repeats, Timeouts: cm.Timeouts,
		Duplicates: cm.Duplicates, Malformed: cm.Malformed, Unmatched: cm.Unmatched, Refused: cm.Refused,
		BacklogFull: cm.BacklogFull, OutboxFull: cm.OutboxFull,
	}
	for _, count := range n.FaultCounts() {
		d.Faults = append(d.Faults, status.Fault{Rule: count.Rule, Fired: count.Fired})
	}
	owners := verbs.Owners()
	for _, qp := range n.Engine().QPs() {
		a := qp.Query()
		d.QPs = append(d.QPs, status.QP{
			Number: qp.Number(), Owner: owners[qp], Transport: qp.Transport().String(), State: a.State.String(), Why: qp.Why(),
			Peer: a.Path.Dst, PeerQP: a.DestQPN, SendPSN: uint32(a.SendPSN), RecvPSN: uint32(a.RecvPSN),
			Unfinished: qp.Unfinished(), Counts: counts(qp.Counters()),
		})
	}
}

func counts(counters roce.Counters) status.Counts {
	c := status.Counts{Counters: map[string]uint64{}, Drops: map[string]uint64{}}
	for counter, value := range counters.All() {
		switch {
		case value == 0:
		case counter.IsDrop():
			c.Drops[counter.String()] = value
		default:
			c.Counters[counter.String()] = value
		}
	}
	return c
}
