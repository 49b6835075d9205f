package wire

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestVectorsAreFoundWhereLinuxFindsThem(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Skip("this test needs /proc/cpuinfo")
	}
	flags := strings.Fields(string(info))
	want := !slices.ContainsFunc([]string{"avx2", "bmi2", "avx512f", "vpclmulqdq"}, func(f string) bool { return !slices.Contains(flags, f) })
	if hasVectors != want {
		t.Errorf("hasVectors is %v, want %v", hasVectors, want)
	}
}
