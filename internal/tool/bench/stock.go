package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/lab"
)

// needs checks that a stock program may and can run. Its server listens on every interface.
func (s *session) needs(program, pkg string) error {
	if _, err := exec.LookPath(program); err != nil {
		return missing(program + ", from the package " + pkg)
	}
	return s.needsNamespace()
}

func (s *session) needsNamespace() error {
	if !s.Isolated {
		return missing("a network namespace of its own, which takes root or user namespaces")
	}
	return nil
}

// stock runs a script on the host, and returns the numbers that the pattern's groups find.
func (s *session) stock(ctx context.Context, program, pkg, script, pattern string) ([]float64, error) {
	if err := s.needs(program, pkg); err != nil {
		return nil, err
	}
	var out, diagnostics bytes.Buffer
	err := lab.RunOnHost(ctx, script, []string{"SOFTRDMA=" + s.Program}, &out, &diagnostics)
	return numbers(program, append(out.Bytes(), diagnostics.Bytes()...), pattern, err)
}

func numbers(program string, out []byte, pattern string, err error) ([]float64, error) {
	match := regexp.MustCompile(pattern).FindSubmatch(out)
	if err == nil && match == nil {
		err = errors.New("no result")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %q", program, err, out[max(len(out)-300, 0):])
	}
	values := make([]float64, len(match)-1)
	for i := range values {
		if values[i], err = strconv.ParseFloat(string(match[i+1]), 64); err != nil {
			return nil, fmt.Errorf("%s: %w", program, err)
		}
	}
	return values, nil
}

func scaled(values []float64, factor float64, err error) (float64, error) {
	if err != nil {
		return 0, err
	}
	return values[0] * factor, nil
}

func (s *session) qperf(ctx context.Context, test, pattern string) ([]float64, error) {
	server := fmt.Sprint("qperf -lp ", stockPort)
	client := fmt.Sprintf("%s 127.0.0.1 -uu -t %d %s quit", server, max(int(s.Time.Seconds()), 1), test)
	return s.stock(ctx, "qperf", "qperf", noRun.pair(server, client), pattern)
}

func tcpBandwidth(ctx context.Context, s *session) (float64, error) {
	values, err := s.qperf(ctx, "tcp_bw", `bw\s+=\s+([\d.]+) bytes/sec`)
	return scaled(values, 8e-9, err)
}

func tcpLatency(ctx context.Context, s *session) (float64, error) {
	values, err := s.qperf(ctx, "tcp_lat", `latency\s+=\s+([\d.]+) ns`)
	return scaled(values, 1e-3, err)
}

// iterations returns about as many as take the session's time at the given rate.
func (s *session) iterations(perSecond float64) int { return max(int(s.Time.Seconds()*perSecond), 200) }

func ucxRate(ctx context.Context, s *session) (float64, error) {
	server := fmt.Sprint("env UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_perftest -p ", stockPort)
	client := fmt.Sprintf("%s 127.0.0.1 -t tag_bw -s %d -n %d -w 1000", server, smallSize, s.iterations(200e3))
	values, err := s.stock(ctx, "ucx_perftest", "ucx-utils", noRun.pair(server, client), `(?m)^Final:.* (\d+)\s*$`)
	return scaled(values, 1e-6, err)
}

func (s *session) perftest(ctx context.Context, where placement, command string, perSecond float64, pattern string) ([]float64, error) {
	if err := s.needs("rping", "rdmacm-utils"); err != nil {
		return nil, err
	}
	return s.stock(ctx, strings.Fields(command)[0], "perftest", where.perftest(command, 1, s.iterations(perSecond)), pattern)
}

const (
	writeBandwidth = "ib_write_bw -s 65536 -N --report_gbits"
	// The columns are bytes, iterations, peak and average.
	bandwidthLine = `(?m)^ *65536 +\d+ +[\d.]+ +([\d.]+)`
	// They are bytes, iterations, least, most, median, mean, deviation and the 99th percentile.
	latencyLine = `(?m)^ *2 +\d+ +[\d.]+\s+[\d.]+\s+([\d.]+)\s+[\d.]+\s+[\d.]+\s+([\d.]+)`
)

func perftestBandwidth(where placement) measure {
	return func(ctx context.Context, s *session) (float64, error) {
		if where == twoNodes {
			if err := needsTUN(); err != nil {
				return 0, err
			}
		}
		values, err := s.perftest(ctx, where, writeBandwidth, 40e3, bandwidthLine)
		return scaled(values, 1, err)
	}
}

// perftestTime is the time that ib_write_bw takes for each message, in microseconds.
func perftestTime(where placement) measure {
	return func(ctx context.Context, s *session) (float64, error) {
		bandwidth, err := perftestBandwidth(where)(ctx, s)
		return bulkSize * 8e-3 / bandwidth, err
	}
}

func (s *session) sendLat(ctx context.Context) ([]float64, error) {
	return s.perftest(ctx, oneRun, "ib_send_lat", 30e3, latencyLine)
}

func perftestLatency(ctx context.Context, s *session) (float64, error) {
	values, err := s.sendLat(ctx)
	return scaled(values, 1, err)
}

func perftestTail(ctx context.Context, s *session) (float64, error) {
	values, err := s.sendLat(ctx)
	if err != nil {
		return 0, err
	}
	return values[1] / values[0], nil
}

// runMemory reads the size of a run whose program has used the device and now rests.
func runMemory(ctx context.Context, s *session) (float64, error) {
	const script = `"$SOFTRDMA" run -- sh -c 'ibv_devinfo >/dev/null && sleep 0.2 && grep VmRSS /proc/$PPID/status'`
	values, err := s.stock(ctx, "ibv_devinfo", "ibverbs-utils", script, `VmRSS:\s+(\d+) kB`)
	return scaled(values, 1024e-6, err)
}

// GuestConfig is the lab that one row boots. Its kernel has to be fetched before the process leaves the network.
var GuestConfig = lab.Config{CPUs: 2}

func guestBandwidth(where placement) measure {
	return func(ctx context.Context, s *session) (float64, error) {
		if err := cmp.Or(s.needs("ib_write_bw", "perftest"), s.needs("rping", "rdmacm-utils")); err != nil {
			return 0, err
		}
		if s.guest == nil {
			l, err := lab.Start(ctx, GuestConfig)
			if lack, ok := errors.AsType[*lab.MissingError](err); ok {
				return 0, missing(lack.Need)
			} else if err != nil {
				return 0, err
			}
			s.guest, s.cleanUps = l, append(s.cleanUps, func() { _ = l.Close() })
		}
		cmd := s.guest.Shell(ctx, placement{address: lab.GuestIP}.perftest(writeBandwidth, s.guest.GIDIndex(), s.iterations(2000)))
		if where != noRun { // rxe holds port 4791 throughout the guest's own namespace
			cmd = s.guest.Command(ctx, "unshare", "--net", "sh", "-c", "ip link set lo up && "+where.perftest(writeBandwidth, 1, s.iterations(2000)))
		}
		cmd.Env = []string{"SOFTRDMA=" + s.Program}
		out, err := cmd.CombinedOutput()
		values, err := numbers("ib_write_bw", out, bandwidthLine, err)
		return scaled(values, 1, err)
	}
}
