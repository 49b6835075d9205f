package supervisor_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// compileCases builds a program in testdata that uses verbs.h.
func compileCases(t *testing.T, name string) string {
	t.Helper()
	needRDMACore(t, "cc")
	testenv.File(t, "/usr/include/infiniband/verbs.h", "libibverbs-dev")
	program := filepath.Join(testenv.PublicDir(t), name)
	if out, err := exec.Command("cc", "-Wall", "-Werror", "-o", program, "testdata/"+name+".c", "-libverbs").CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}
	return program
}

// printed runs a command, and returns its standard output.
func (u *user) printed(args ...string) string {
	u.t.Helper()
	out, err := u.softrdma(append([]string{"run"}, args...)...).Output()
	must(u.t, err)
	return string(out)
}

func sameLines(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	if len(gotLines) != len(wantLines) {
		t.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
	for i, line := range gotLines {
		if line != wantLines[i] {
			t.Errorf("got  %s\nwant %s", line, wantLines[i])
		}
	}
}

// valuesOnRxe returns what values.c prints on rxe. TestAgainstRxe keeps the file true.
func valuesOnRxe(t *testing.T) string {
	text, err := os.ReadFile("testdata/values.txt")
	must(t, err)
	return string(text)
}

func TestValuesMeanWhatTheyMeanOnLinux(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u, values := newUser(t), compileCases(t, "values")
	// rxe reports the request that broke the QP as if it had only been flushed.
	want := strings.Replace(valuesOnRxe(t), "read_on_uc: (Work Request Flushed Error)", "read_on_uc: (local QP operation error)", 1)
	sameLines(t, u.printed(values), want)

	for name, says := range map[string]string{
		"retry_counts_above_7":              "probably a mistake: RETRY_CNT is 10",
		"rnr_timer_above_31":                "probably a mistake: MIN_RNR_TIMER is 33",
		"path_mtu_0":                        "probably a mistake: path_mtu",
		"pkey_index_1":                      "probably a mistake: PKEY_INDEX is 1",
		"qpn_above_24_bits":                 "probably a mistake: DEST_QPN",
		"atomic_with_a_long_buffer":         "a buffer of 64 bytes, which is probably a mistake",
		"receive_longer_than_its_region":    "longer than its region, which is probably a mistake",
		"datagram_too_long_for_its_receive": "needs 40 more for its GRH",
	} {
		contains(t, u.run(values, name), says)
	}
}

func TestManyObjects(t *testing.T) {
	testenv.Long(t)
	if !testenv.InNamespace(t) {
		return
	}
	u, scale := newUser(t), compileCases(t, "scale")
	sameLines(t, u.printed(scale, "rings_share_a_mapping"), "rings_share_a_mapping: few few few\n")

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Max > 5000 {
		sameLines(t, u.printed(scale, "channels_beyond_4096"), "channels_beyond_4096: the device still answers\n")
	}
	script := `ulimit -n 512; exec "$SOFTRDMA" run -- "$0" channels_beyond_4096`
	contains(t, u.run("sh", "-c", script, scale), "EMFILE the device still answers", "raise 'ulimit -Hn'")
}
