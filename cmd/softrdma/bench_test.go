package main

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/tool/bench"
)

// These tests check that rows run and move the right data. Of the targets they check only those for memory.
func checkBenchRows(t *testing.T, pattern string) {
	t.Helper()
	testenv.Long(t)
	testenv.Namespaces(t)
	out, err := exec.CommandContext(t.Context(), testenv.Binary(t), "bench", "--json", "--rounds=1", "--time=5ms", "--run", pattern).Output()
	var report bench.Report
	if err != nil || json.Unmarshal(out, &report) != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var names []string
	for _, row := range report.Rows {
		names = append(names, row.Name)
		if row.Ours == nil || strings.HasSuffix(row.Name, "-memory") && row.Verdict != bench.Met {
			t.Errorf("%s %s: %v %s %s", row.Name, row.Verdict, row.Ours, row.Unit, row.Reason)
		}
	}
	chosen := regexp.MustCompile(pattern)
	if want := slices.DeleteFunc(bench.Names(), func(name string) bool { return !chosen.MatchString(name) }); !slices.Equal(names, want) {
		t.Errorf("the rows are %v, want %v", names, want)
	}
}

func TestBenchGoAPI(t *testing.T) { checkBenchRows(t, "udp-latency|-4096|qp-memory") }

func TestBenchTAP(t *testing.T) {
	testenv.TUN(t)
	checkBenchRows(t, "tap-write")
}

func TestBenchStockPrograms(t *testing.T) {
	testenv.Programs(t, "qperf", "ib_write_bw", "ib_send_lat", "rping", "ibv_devinfo")
	checkBenchRows(t, "run-(write-between|latency-tail|memory)")
}

func TestBenchClusterAndMPI(t *testing.T) {
	testenv.TUN(t)
	testenv.Programs(t, "qperf", "ib_write_bw", "rping", "mpirun.openmpi")
	testenv.File(t, "/usr/lib/python3/dist-packages/mpi4py", "python3-mpi4py")
	checkBenchRows(t, "^(cluster-write|mpi-small)$")
}
