package bench

import (
	"fmt"
	"strings"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

const (
	bulkSize  = 64 << 10
	smallSize = 64

	gbit, micros, millions = "Gbit/s", "µs", "million/s"
)

func rows() []row {
	all := []row{{
		name: "udp-latency", work: "Go API over UDP: 64-byte SEND, one way", unit: micros,
		ours: sendLatency, against: "bare UDP, polling", baseline: bareLatency, atMost: 1.5,
	}}
	for _, path := range []struct {
		mtu    int
		target float64
	}{{4096, 0.7}, {1024, 0.5}} {
		mtu := path.mtu
		for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead, verbs.OpSend} {
			all = append(all, row{
				name: fmt.Sprintf("udp-%s-%d", strings.ToLower(op.String()), mtu),
				work: fmt.Sprintf("Go API over UDP: 64 KiB %v, MTU %d", op, mtu), unit: gbit,
				ours: stream{op: op, mtu: mtu}.bandwidth, against: "bare UDP with GSO and GRO", baseline: bareBandwidth(mtu), atLeast: path.target,
			})
		}
	}
	write := stream{op: verbs.OpWrite, mtu: 4096}
	overTAP, quick, lossy := write, write, write
	overTAP.tap = true
	smallOverTAP := overTAP
	smallOverTAP.mtu = 1024
	quick.timeout = 2 * time.Millisecond
	lossy.timeout, lossy.faults = quick.timeout, []string{"drop=1%"}
	return append(all, []row{{
		name: "udp-rate", work: "Go API over UDP: 64-byte WRITEs", unit: millions,
		ours: writeRate, against: "UCX over TCP, tag_bw", baseline: ucxRate, atLeast: 10,
	}, {
		name: "tap-write", work: "Go API over TAP: 64 KiB WRITE, MTU 4096", unit: gbit,
		ours: overTAP.bandwidth, against: "bare frames between bridged TAPs", baseline: bareFrames(4096), atLeast: 2.5,
	}, {
		name: "tap-write-1024", work: "Go API over TAP: 64 KiB WRITE, MTU 1024", unit: gbit,
		ours: smallOverTAP.bandwidth, against: "bare frames between bridged TAPs", baseline: bareFrames(1024), atLeast: 4,
	}, {
		name: "udp-loss", work: "Go API over UDP: 64 KiB WRITE, 1% loss, 2 ms ACK timeout", unit: gbit,
		ours: lossy.bandwidth, against: "the same without loss", baseline: quick.bandwidth, atLeast: 0.4,
	}, {
		name: "run-write", work: "ib_write_bw, 64 KiB, within one run", unit: gbit,
		ours: perftestBandwidth(oneRun), against: "qperf tcp_bw", baseline: tcpBandwidth, atLeast: 1.2,
	}, {
		name: "cluster-write", work: "ib_write_bw, 64 KiB, between two nodes of a cluster", unit: gbit,
		ours: perftestBandwidth(twoNodes), against: "qperf tcp_bw", baseline: tcpBandwidth, atLeast: 1,
	}, {
		name: "run-write-between", work: "ib_write_bw, 64 KiB, between two runs", unit: gbit,
		ours: perftestBandwidth(twoRuns), against: "qperf tcp_bw", baseline: tcpBandwidth, atLeast: 0.7,
	}, {
		name: "run-latency", work: "ib_send_lat within one run", unit: micros,
		ours: perftestLatency, against: "qperf tcp_lat", baseline: tcpLatency, atMost: 0.8,
	}, {
		name: "run-latency-tail", work: "its 99th percentile", unit: "medians", ours: perftestTail, atMost: 4,
	}, {
		name: "mpi-small", work: "MPI allreduce of 8 bytes, 4 ranks within one run", unit: micros,
		ours: smallAllreduce.time(oneRun), against: "Open MPI over TCP", baseline: smallAllreduce.time(noRun), atMost: 1,
	}, {
		name: "mpi-large", work: "MPI allreduce of 1 MiB, 4 ranks within one run", unit: micros,
		ours: largeAllreduce.time(oneRun), against: "Open MPI over TCP", baseline: largeAllreduce.time(noRun), atMost: 1,
	}, {
		name: "check-write", work: "ib_write_bw with --check, one message of 64 KiB", unit: micros,
		ours: perftestTime(checkedRun), against: "without --check", baseline: perftestTime(oneRun), atMost: 3,
	}, {
		name: "check-mpi-small", work: "MPI allreduce of 8 bytes with --check", unit: micros,
		ours: smallAllreduce.time(checkedRun), against: "without --check", baseline: smallAllreduce.time(oneRun), atMost: 3,
	}, {
		name: "check-mpi-large", work: "MPI allreduce of 1 MiB with --check", unit: micros,
		ours: largeAllreduce.time(checkedRun), against: "without --check", baseline: largeAllreduce.time(oneRun), atMost: 3,
	}, {
		name: "guest-write", work: "ib_write_bw under run in the lab's guest, 2 CPUs", unit: gbit,
		ours: guestBandwidth(oneRun), against: "rxe in the same guest", baseline: guestBandwidth(noRun), atLeast: 1.2,
	}, {
		name: "many-qps", work: "10,000 QPs, all sending 4 KiB WRITEs", unit: millions,
		ours: crowdRate(10_000), against: "16 QPs", baseline: crowdRate(16), atLeast: 0.7,
	}, {
		name: "setup", work: "Creating and connecting one of 100,000 QPs", unit: micros,
		ours: setUpCost(100_000), against: "one of 1,000", baseline: setUpCost(1000), atMost: 2,
	}, {
		name: "qp-memory", work: "An idle connected QP", unit: "KiB", ours: qpMemory, atMost: 4,
	}, {
		name: "run-memory", work: "An idle run, resident", unit: "MB", ours: runMemory, atMost: 30,
	}}...)
}
