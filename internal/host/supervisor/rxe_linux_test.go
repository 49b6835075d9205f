package supervisor_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/labtest"
	"github.com/softrdma/softrdma/internal/lab"
)

const perftestPort = 18515

// TestAgainstRxe runs stock programs under run against the same programs on Linux's rxe, in both
// roles, over both links, with loss.
func TestAgainstRxe(t *testing.T) {
	needRDMACore(t)
	l := labtest.Start(t, lab.Config{}, "rping", "ib_write_bw", "ib_read_bw", "rdma")
	if l == nil {
		return
	}
	u := newUser(t)
	u.privileged = true // the TAP is root's
	t.Run("values", func(t *testing.T) {
		out, err := l.Shell(t.Context(), fmt.Sprintf("GID=%d %s", l.GIDIndex(), compileCases(t, "values"))).Output()
		must(t, err)
		sameLines(t, string(out), valuesOnRxe(t))
	})
	// rxe rounds the depth of 3 up, so after a loss it asks for any of its last 4 READs again.
	t.Run("READ depth 3", func(t *testing.T) {
		const command = "ib_read_bw -F -u 16 -o 3 -n 1000 -s 1024 -x "
		must(t, l.StartLoss(lab.Loss{Percent: 2, First: 1800}))
		j := u.with(t).start(strings.Fields("--addr " + lab.HostIP + " " + command + "1")...)
		eventually(t, "our server", listensOnTCP)
		if out, err := l.Shell(t.Context(), fmt.Sprint(command, l.GIDIndex(), " ", lab.HostIP)).CombinedOutput(); err != nil {
			t.Fatalf("in the guest: %v\n%s", err, out)
		}
		j.finish()
		if dropped, err := l.StopLoss(); err != nil || dropped == 0 {
			t.Errorf("%d packets were lost (%v)", dropped, err)
		}
	})
	for _, link := range []struct{ name, addr, flags, asks, serves string }{
		{"tap", lab.DeviceIP, "--tap " + lab.TAP + " --addr " + lab.DeviceIP + lab.Prefix, "ib_write_bw", "ib_read_bw"},
		{"udp", lab.HostIP, "--addr " + lab.HostIP, "ib_read_bw", "ib_write_bw"},
	} {
		// The loss ends well before the programs do, which have no last handshake.
		const rping, perftest = "rping -V -C 12 -S 60000", " -F -u 16 -n 40 -t 4 -s 32768 -x "
		ours, theirs := perftest+"1", perftest+fmt.Sprint(l.GIDIndex())
		for _, c := range []struct {
			name, ours, theirs string
			weServe            bool
		}{
			{"rping client", rping + " -c -a " + lab.GuestIP, rping + " -s", false},
			{"rping server", rping + " -s", rping + " -c -a " + link.addr, true},
			{link.asks + " client", link.asks + ours + " " + lab.GuestIP, link.asks + theirs, false},
			{link.serves + " server", link.serves + ours, link.serves + theirs + " " + lab.HostIP, true},
		} {
			t.Run(link.name+" "+c.name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				u, usesCM := u.with(t), strings.HasPrefix(c.name, "rping")
				must(t, l.StartLoss(lab.Loss{Percent: 4, First: 300}))
				var output strings.Builder
				guest := l.Shell(ctx, c.theirs)
				guest.Stdout, guest.Stderr = &output, &output
				var j *job
				if c.weServe {
					j = u.start(strings.Fields(link.flags + " " + c.ours)...)
					eventually(t, "our server", func() bool { return usesCM && u.device(j).CMIDs > 0 || listensOnTCP() })
					must(t, guest.Start())
				} else {
					must(t, guest.Start())
					if usesCM {
						must(t, l.Shell(ctx, "until rdma resource show cm_id | grep -q LISTEN; do sleep 0.05; done").Run())
					} else {
						must(t, l.AwaitListener(ctx, perftestPort))
					}
					j = u.start(strings.Fields(link.flags + " " + c.ours)...)
				}
				ourOutput := j.finish()
				if err := guest.Wait(); err != nil || strings.Contains(ourOutput+output.String(), "mismatch") {
					t.Errorf("in the guest: %v\n%s\nunder run:\n%s", err, &output, ourOutput)
				}
				if dropped, err := l.StopLoss(); err != nil || dropped == 0 {
					t.Errorf("%d packets were lost (%v)", dropped, err)
				}
			})
		}
	}
}

func listensOnTCP() bool {
	table, _ := os.ReadFile("/proc/net/tcp")
	return strings.Contains(string(table), fmt.Sprintf(":%04X 00000000:0000 0A ", perftestPort))
}
