package supervisor_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/testenv"
	"github.com/softrdma/softrdma/internal/host/status"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long")

// soakRound makes and ends connections in many ways, among them kill -9 of both ends. A program may
// fail, since the faults can take a last packet; the round reports how many did not.
const soakRound = `
pair() { timeout 30 $1 & sleep 0.3; timeout 30 $2; client=$?; [ $client = 0 ] || kill $!; wait $! && [ $client = 0 ] && good=$((good + 1)); }
while read -r _; do
	good=0
	{
		pair "rping -s -V -C 10 -S 20000" "rping -c -V -C 10 -S 20000 -a 127.0.0.1"
		pair "ucmatose -c 8" "ucmatose -c 8 -s 127.0.0.1"
		pair "ibv_srq_pingpong -g 1 -c -n 200 -q 2 -e" "ibv_srq_pingpong -g 1 -c -n 200 -q 2 -e 127.0.0.1"
		pair "ib_read_bw -F -n 50 -q 4 -e" "ib_read_bw -F -n 50 -q 4 -e 127.0.0.1"
		rping -s & server=$!; sleep 0.3; rping -c -a 127.0.0.1 & sleep 0.3; kill -9 $server $!; wait
	} >/dev/null 2>&1
	echo $good
done`

// TestSoak holds one run under faults while connections come and go, and wants its size to stay flat.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give it a time, as in -soak 20m -timeout 30m")
	}
	needRDMACore(t, "rping", "ucmatose", "ibv_srq_pingpong", "ib_read_bw", "timeout")
	if !testenv.InNamespace(t) {
		return
	}
	u := newUser(t)
	long := *u
	long.limit = *soak + 5*patience
	j := long.start(append(strings.Fields("-q "+lossAndDisorder+" sh -c"), soakRound)...)
	var warm, now status.Resources
	rounds, passed := 0, 0
	for start := time.Now(); time.Since(start) < *soak; rounds++ {
		var good int
		fmt.Fprintln(j.input)
		_, err := fmt.Fscanln(j.lines, &good)
		must(t, err)
		passed += good
		time.Sleep(time.Second)
		d := u.device(j)
		if now = d.Supervisor; time.Since(start) < *soak/5 { // the heap has yet to be collected
			warm = now
		}
		pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", j.Process.Pid))
		t.Logf("%4.0f s: %d of 4 pairs passed; %d QPs, %d IDs, %+v, %s resident pages, %d packets",
			d.Seconds, good, len(d.QPs), d.CMIDs, now, strings.Fields(string(pages))[1], d.Counters["packets-sent"])
	}
	t.Logf("%d of %d pairs passed", passed, 4*rounds)
	if now.Descriptors > warm.Descriptors || now.Goroutines > warm.Goroutines || now.HeapBytes > 2*warm.HeapBytes {
		t.Errorf("the supervisor grew from %+v to %+v", warm, now)
	}
	if passed < 4*rounds*9/10 {
		t.Error("too many pairs failed")
	}
}
