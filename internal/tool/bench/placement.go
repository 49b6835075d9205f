package bench

import (
	"fmt"
	"strings"
)

// The stock programs run as shell scripts, which serve on the host and in the guest alike.

// A placement says where a server and its client run. Each field but the last goes before a command.
type placement struct {
	whole          string // the script that starts both
	server, client string
	address        string // of the server
}

const (
	underRun  = `"$SOFTRDMA" run -- `
	loopback  = "127.0.0.1"
	stockPort = 18733
)

var (
	noRun      = placement{address: loopback}
	oneRun     = placement{whole: underRun, address: loopback}
	checkedRun = placement{whole: `"$SOFTRDMA" run --check -- `, address: loopback}
	twoRuns    = placement{server: underRun, client: underRun, address: loopback}
	twoNodes   = placement{whole: `"$SOFTRDMA" cluster --nodes 2 -- `, client: `"$SOFTRDMA" exec node2 -- `, address: "198.18.0.1"}
)

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func (p placement) script(commands string) string { return p.whole + "sh -c " + quote(commands) }

// pair starts a server, waits until it listens, and runs its client. Only the client prints its results.
func (p placement) pair(server, client string) string {
	listening := fmt.Sprintf(`grep -q ":%04X 0*:0000 0A" /proc/net/tcp /proc/net/tcp6`, stockPort)
	return p.script(fmt.Sprintf(`%s >/dev/null & until %s; do kill -0 $! || exit; sleep 0.05; done; %s && wait`,
		p.server+server, listening, p.client+client))
}

// dataCheck makes up for perftest, which never looks at its data. rping moves its largest message along
// the same path, by READ and WRITE, and compares every byte. Its client tries until the server listens.
func (p placement) dataCheck() string {
	rping := fmt.Sprintf("rping -V -S %d -C 100 -a %s -p %d", bulkSize-1, p.address, stockPort)
	return p.script(fmt.Sprintf(`%s -s & until out=$(%s -c 2>&1); do case $out in *REJECTED*) kill -0 $! || exit; sleep 0.05;; *) echo "$out"; exit 1; esac; done; wait $!`,
		p.server+rping, p.client+rping))
}

// perftest runs one of perftest's programs, and then checks the path's data.
func (p placement) perftest(command string, gid, iterations int) string {
	server := fmt.Sprintf("%s -F -m 4096 -x %d -p %d -n %d", command, gid, stockPort, iterations)
	return p.pair(server, server+" "+p.address) + " && " + p.dataCheck()
}
