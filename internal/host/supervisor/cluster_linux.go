package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/internal/engine/fabric/live"
	"github.com/softrdma/softrdma/internal/host/launch"
	"github.com/softrdma/softrdma/internal/host/node"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// homeName is the folder where, with namespaces, each node finds its own folder. The shim and
// LD_PRELOAD are then the same on all nodes, and a launcher may copy one node's environment to another.
const homeName = "node"

// A cluster is what a supervisor has beyond its hosts when those are nodes on a fabric.
type cluster struct {
	Cluster
	fabric *live.Fabric
	site   *node.Site // nil without namespaces
	prefix [2]byte    // of all addresses, which go on with the device's number and the node's
	claim  net.Listener
	rails  [][]*rail // for each node
	// sides gives each node's side of the partitions. Side 0 holds the nodes that no partition has named.
	sides      []int
	partitions int // since the last heal
}

// RunCluster runs a command on the first node of a new cluster until it ends. With no command, it waits
// for a signal. It takes over the process as [Run] does, and makes namespaces only if [Reenter] came first.
func RunCluster(config Config, shape Cluster) (result Result, err error) {
	signals := caughtSignals(len(config.Command) > 0)
	// If a shepherd is killed, its orphans come here.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // known since Linux 3.4
	defer launch.KillDescendants()

	s, err := newSupervisor(config)
	if err != nil {
		return result, err
	}
	defer s.finish(&result)
	if err := s.startCluster(shape); err != nil {
		return result, err
	}
	if err := s.open(); err != nil {
		return result, err
	}
	if len(config.Command) > 0 {
		return s.runOn(s.hosts[0], signals)
	}
	s.log.say(fmt.Sprintf("the cluster is up: try 'softrdma exec --in %s node1 -- ibv_devinfo'. Ctrl-C ends it", s.identity().label()))
	for caught := range signals {
		if slices.Contains([]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, caught) {
			break
		}
	}
	return result, nil
}

// caughtSignals is catchSignals for a cluster. One that has no command ends at SIGINT even if a shell
// has started it in the background, and so with SIGINT ignored.
func caughtSignals(hasCommand bool) <-chan os.Signal {
	if hasCommand {
		return catchSignals()
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, append(slices.Clone(relayed), syscall.SIGINT)...)
	return signals
}

func (s *supervisor) startCluster(shape Cluster) (err error) {
	c := &cluster{Cluster: shape, sides: make([]int, shape.Nodes)}
	c.fabric, err = live.New(live.Config{
		Rate: shape.Rate, Latency: shape.Latency, Lossy: shape.Lossy, Seed: s.config.Seed, Recorder: s.config.Recorder,
	})
	if err != nil {
		return err
	}
	s.cluster, s.rules.fabric = c, c.fabric
	if err := s.addFirstRules(); err != nil {
		return err
	}
	if err := errors.Join(writeLibrary(s.folder, s.folder.join(homeName), s.config.Check), s.writeRemoteShell()); err != nil {
		return fmt.Errorf("preparing %s: %w", s.folder.path, err)
	}

	const lost = "nodes share this machine's network: they have no host names, interfaces or real /sys, and no partition cuts TCP"
	if shape.NoNamespaces {
		s.log.say("without namespaces, " + lost)
	} else if why := s.makeSite(); why != nil {
		s.log.say(fmt.Sprintf("namespaces do not work here (%v), so %s", why, lost))
	}
	if c.site == nil {
		if err := c.claimLoopback(); err != nil {
			return err
		}
	}
	if err := c.layRails(len(s.config.Devices)); err != nil {
		return err
	}
	for i := range shape.Nodes {
		s.hosts = append(s.hosts, s.newNode(i))
		if err := s.startNode(s.hosts[i]); errors.Is(err, syscall.EMFILE) {
			return fmt.Errorf("starting %s: %w: raise ulimit -n, or start fewer nodes", nodeName(i), err)
		} else if err != nil {
			return fmt.Errorf("starting %s: %w", nodeName(i), err)
		}
	}
	return nil
}

func nodeName(index int) string { return fmt.Sprint("node", index+1) }

// address returns the address of a device. The devices that have one number share a /24.
func (c *cluster) address(nodeIndex, number int) netip.Addr {
	return netip.AddrFrom4([4]byte{c.prefix[0], c.prefix[1], byte(number), byte(nodeIndex + 1)})
}

// makeSite prepares for nodes with namespaces, and tries out a node to see that those work.
func (s *supervisor) makeSite() error {
	c := s.cluster
	c.prefix = [2]byte{198, 18}
	var hosts strings.Builder
	for i := range c.Nodes {
		for number := range s.config.Devices {
			names := railName(i, number)
			if number == 0 {
				names = nodeName(i) + " " + names
			}
			fmt.Fprintf(&hosts, "%v\t%s\n", c.address(i, number), names)
		}
	}
	if err := os.Mkdir(s.folder.join(homeName), 0o755); err != nil {
		return err
	}
	site, err := node.NewSite(node.Layout{
		Folder: s.folder.path, Home: s.folder.join(homeName), Hosts: hosts.String(), Preload: s.folder.join(libraryName),
		Shown: []string{"sys/class/infiniband", "sys/class/infiniband_verbs", "sys/class/misc/rdma_cm", uverbs.PCIRoot},
	})
	if err != nil {
		return err
	}
	if err := site.Try(netip.PrefixFrom(c.address(0, 0), railBits), fabric.DefaultMTU); err != nil {
		site.Close()
		return err
	}
	c.site = site
	return nil
}

// claimLoopback picks a /16 of the loopback network that no other cluster has, so that their programs can
// listen for TCP on the same ports. The claim is a socket name, which Linux frees with the process.
func (c *cluster) claimLoopback() (err error) {
	const first, last = 18, 254
	for second := first; second <= last; second++ {
		if c.claim, err = net.Listen("unix", fmt.Sprintf("@softrdma-cluster-127.%d", second)); err == nil {
			c.prefix = [2]byte{127, byte(second)}
			return nil
		}
	}
	return fmt.Errorf("no loopback addresses are free, since at most %d clusters can run without namespaces: end one (%w)", last-first+1, err)
}

func (c *cluster) close() {
	c.fabric.Close()
	if c.site != nil {
		c.site.Close()
	}
	if c.claim != nil {
		c.claim.Close()
	}
}

// partition cuts some nodes off from all the others.
func (c *cluster) partition(nodes []*host) {
	c.partitions++
	var ports []*live.Port
	for _, h := range nodes {
		c.sides[h.index] = c.partitions
		for _, r := range c.rails[h.index] {
			ports = append(ports, r.port)
		}
	}
	c.fabric.Partition(ports...)
}

func (c *cluster) heal() {
	c.fabric.Heal()
	c.partitions = 0
	clear(c.sides)
}
