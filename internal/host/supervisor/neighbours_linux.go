package supervisor

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// neighbours is how a user's runs on the loopback network find each other's rdma_cm listeners.
// Each notes a port in its own folder, as a symbolic link whose text is the device's address. So
// nobody waits for a run that is stopped, and no other user has a say.
type neighbours struct {
	folder  *folder
	addr    netip.Addr
	network uint64 // names the network namespace
}

func newNeighbours(f *folder, addr netip.Addr) *neighbours {
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &namespace) // without namespaces, there is one network
	return &neighbours{f, addr, namespace.Ino}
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

// Find implements ucma.Neighbours. It looks for new runs only if none that it knows listens.
func (n *neighbours) Find(space, port uint16) (found []netip.Addr) {
	for _, folders := range []func() []string{knownFolders, currentFolders} {
		for _, path := range folders() {
			text, _ := os.Readlink(filepath.Join(path, n.name(space, port)))
			if addr, err := netip.ParseAddr(text); err == nil && addr != n.addr && lives(path) {
				found = append(found, addr)
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}
