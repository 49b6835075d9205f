package supervisor

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// neighbours is how a user's runs on the loopback network find each other's rdma_cm listeners.
// Each notes a port in its own folder, as a symbolic link whose text is the device's address. So
// nobody waits for a run that is stopped, and no other user has a say.
type neighbours struct {
	folder  *folder
	addr    netip.Addr
	network uint64 // names the network namespace

	mu     sync.Mutex
	places map[string]place
}

func newNeighbours(f *folder, addr netip.Addr) *neighbours {
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &namespace) // without namespaces, there is one network
	return &neighbours{folder: f, addr: addr, network: namespace.Ino, places: map[string]place{}}
}

func (n *neighbours) name(space, port uint16) string {
	return fmt.Sprintf("listen-%d-%x-%d", n.network, space, port)
}

// Advertise implements ucma.Neighbours.
func (n *neighbours) Advertise(space, port uint16, listening bool) {
	if path := n.folder.join(n.name(space, port)); listening {
		_ = os.Symlink(n.addr.String(), path) // at worst, others must use the device's own address
	} else {
		os.Remove(path)
	}
}

// Find implements ucma.Neighbours. Listing a crowded /tmp takes long, so Find first asks the runs
// that it knows. If none of them listens, it lists those places that have changed.
func (n *neighbours) Find(space, port uint16) []netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	found := n.ask(n.name(space, port))
	if len(found) == 0 && n.survey() {
		found = n.ask(n.name(space, port))
	}
	return found
}

// ask returns the addresses that the known runs have noted under a name.
func (n *neighbours) ask(name string) (found []netip.Addr) {
	for _, parent := range parents() {
		for _, path := range n.places[parent].folders {
			text, _ := os.Readlink(filepath.Join(path, name))
			if addr, err := netip.ParseAddr(text); err == nil && addr != n.addr && lives(path) {
				found = append(found, addr)
			}
		}
	}
	return found
}

// A place is a parent of runs' folders, as it was last listed.
type place struct {
	folders  []string
	modified time.Time // zero if a later change might leave the time as it is
}

// survey lists the places that may have changed, and reports whether there were any.
func (n *neighbours) survey() (listed bool) {
	const coarsestClock = time.Second // of a file system
	for _, parent := range parents() {
		info, err := os.Stat(parent)
		if err != nil || info.ModTime().Equal(n.places[parent].modified) {
			continue
		}
		var p place
		if time.Since(info.ModTime()) > coarsestClock {
			p.modified = info.ModTime()
		}
		if dir, err := os.Open(parent); err == nil {
			names, _ := dir.Readdirnames(0) // a place that cannot be read holds no run
			dir.Close()
			for _, name := range names {
				if strings.HasPrefix(name, folderPrefix) {
					p.folders = append(p.folders, filepath.Join(parent, name))
				}
			}
		}
		slices.Sort(p.folders)
		n.places[parent], listed = p, true
	}
	return listed
}
