package supervisor

import (
	"cmp"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/status"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/roce"
)

const (
	statusSocket = "status"
	statusTime   = 2 * time.Second // for a run to answer; one that is stopped never does
)

func (s *supervisor) sendStatus(conn, _ int) {
	text, err := json.Marshal(s.status(s.hosts[0].plugged()[0]))
	for err == nil && len(text) > 0 {
		err = uninterrupted(func() error {
			n, err := unix.SendmsgN(conn, text, nil, nil, unix.MSG_NOSIGNAL)
			text = text[max(n, 0):]
			return err
		})
	}
}

func (s *supervisor) status(verbs *uverbs.Device) status.Device {
	n := verbs.NIC()
	d := status.Device{
		PID: os.Getpid(), Command: s.config.Command, Link: n.Link().Name, Addrs: n.Addrs(),
		Seconds: time.Since(s.started).Seconds(), Supervisor: status.Measure(), QPs: []status.QP{},
	}
	n.Lock()
	defer n.Unlock()
	d.Up, d.MTU, d.Counts = n.PortUp(), n.Engine().MTU(), counts(n.Engine().Counters())
	d.CMIDs = n.CM().Counters().IDs
	for _, count := range n.FaultCounts() {
		d.Faults = append(d.Faults, status.Fault(count))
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
	return d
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

// Report describes this user's runs, oldest first.
func Report() (status.Report, error) {
	report := status.Report{Format: status.Format, Devices: []status.Device{}}
	for _, path := range liveFolders() {
		conn, err := net.DialTimeout("unix", filepath.Join(path, statusSocket), statusTime)
		if err != nil {
			continue // it is starting or ending
		}
		var d status.Device
		if err = conn.SetDeadline(time.Now().Add(statusTime)); err == nil {
			err = json.NewDecoder(conn).Decode(&d)
		}
		conn.Close()
		switch {
		case err == nil:
			report.Devices = append(report.Devices, d)
		case os.IsTimeout(err):
			report.Silent++
		}
	}
	slices.SortFunc(report.Devices, func(a, b status.Device) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return report, nil
}
