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

// soakRound makes and ends connections in many ways, among them kill -9 of both ends. Each pair ends with
// a handshake, so no fault can strand it. The round prints what failed, on one line.
const soakRound = listening + `
pair() {
	timeout 30 $1 & server=$!
	listening && timeout 30 $2 && wait $server || { kill $server; wait; echo "$2;" >&3; }
}
while read -r _; do
	echo $({
		pair "rping -s -V -C 10 -S 20000" "rping -c -V -C 10 -S 20000 -a 127.0.0.1"
		pair "ucmatose -c 8" "ucmatose -c 8 -s 127.0.0.1"
		pair "ib_send_bw -F -n 200 -s 4096 -q 2 --use-srq" "ib_send_bw -F -n 200 -s 4096 -q 2 --use-srq 127.0.0.1"
		pair "ib_read_bw -F -n 50 -q 4 -e" "ib_read_bw -F -n 50 -q 4 -e 127.0.0.1"
		rping -s & server=$!; listening; rping -c -a 127.0.0.1 & sleep 0.3; kill -9 $server $!; wait
	} 3>&1 >/dev/null 2>&1)
done`

// TestSoak holds one run under faults while connections come and go, and wants its size to stay flat.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give it a time, as in -soak 20m -timeout 30m")
	}
	needRDMACore(t, "rping", "ucmatose", "ib_send_bw", "ib_read_bw", "timeout")
	if !testenv.InNamespace(t) {
		return
	}
	u := newUser(t)
	long := *u
	long.limit = *soak + 5*patience
	j := long.start(append(strings.Fields("-q "+lossAndDisorder+" sh -c"), soakRound)...)
	var warm, now status.Resources
	for start := time.Now(); time.Since(start) < *soak; {
		fmt.Fprintln(j.input)
		j.expect("")
		time.Sleep(time.Second)
		d := u.device(j)
		if now = d.Supervisor; time.Since(start) < *soak/5 { // the heap has yet to be collected
			warm = now
		}
		pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", j.Process.Pid))
		t.Logf("%4.0f s: %d QPs, %d IDs, %+v, %s resident pages, %d packets",
			d.Seconds, len(d.QPs), d.CMIDs, now, strings.Fields(string(pages))[1], d.Counters["packets-sent"])
	}
	if now.Descriptors > warm.Descriptors || now.Goroutines > warm.Goroutines || now.HeapBytes > 2*warm.HeapBytes {
		t.Errorf("the supervisor grew from %+v to %+v", warm, now)
	}
}
