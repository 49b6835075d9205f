// Election elects a leader among three nodes with leases, kills that leader, and elects another.
//
// The program runs in wall time. Its tests run the same code in a synctest bubble, where they
// lose packets, partition the network and crash nodes, for hundreds of seeds in seconds.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/softrdma/softrdma/emu"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	g, err := newGroup(emu.Config{Seed: 1}, 3)
	if err != nil {
		return err
	}
	defer g.stop()
	for rank := range g.links {
		if err := g.boot(rank); err != nil {
			return err
		}
	}
	leader := -1
	for range 2 {
		if leader = g.awaitLeader(leader, time.Minute); leader < 0 {
			return errors.New("no leader was elected in a minute")
		}
		fmt.Fprintf(out, "%v: node %d leads, and is killed\n", g.network.Now().Round(beat), leader)
		g.links[leader].Kill()
	}
	return nil
}
