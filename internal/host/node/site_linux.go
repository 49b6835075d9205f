package node

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Layout says how the files of a node differ from those of the machine.
type Layout struct {
	// Folder is a private folder, where the site keeps files.
	Folder string
	// Home is an empty folder. On each node, the node's own folder appears there.
	Home string
	// Shown lists the folders, below a node's own folder, that also appear at the same path below the root.
	Shown []string
	// Hosts holds lines that come first in /etc/hosts.
	Hosts string
	// Preload is a library that every dynamically linked program loads.
	Preload string
}

// A Site is a mount namespace that has all the changes which the nodes share. Each node starts from a copy.
type Site struct {
	layout     Layout
	namespaces namespaces
	writable   map[string]bool // the folders that are in memory
	far        *farNetwork     // nil if the interfaces are TAP devices
}

// NewSite prepares the mounts.
func NewSite(layout Layout) (*Site, error) {
	s := &Site{layout: layout, namespaces: namespaces{}, writable: map[string]bool{}}
	if err := (namespaces{}).within(s.build); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Site) build() error {
	if !tapAllowed() {
		s.far = &farNetwork{namespaces: namespaces{}}
		if err := s.far.namespaces.unshare("net"); err != nil {
			return err
		}
		disableIPv6()
	}
	if err := s.namespaces.unshare("mnt"); err != nil {
		return err
	}
	// The machine's later mounts still arrive, and nothing goes the other way.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	for _, dir := range s.layout.Shown {
		if err := s.provide("/" + dir + "/"); err != nil {
			return err
		}
	}
	// The name service's cache would answer from the machine's own /etc/hosts. Most machines have none.
	_ = bind(os.DevNull, "/var/run/nscd/socket")
	// On a node of another cluster, that cluster's library gives way.
	libraries := slices.DeleteFunc(Preloaded(), func(path string) bool { return filepath.Base(path) == filepath.Base(s.layout.Preload) })
	hosts, _ := os.ReadFile("/etc/hosts") // a machine may have none
	return cmp.Or(
		s.replace(preloadFile, strings.Join(append([]string{s.layout.Preload}, libraries...), "\n")+"\n"),
		s.replace("/etc/hosts", s.layout.Hosts+string(hosts)),
	)
}

const preloadFile = "/etc/ld.so.preload"

// Preloaded returns the lines of /etc/ld.so.preload, which name the libraries that every program here loads.
func Preloaded() []string {
	text, _ := os.ReadFile(preloadFile) // most machines have none
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// replace covers a file with one that has other text.
func (s *Site) replace(path, text string) error {
	ours := filepath.Join(s.layout.Folder, filepath.Base(path))
	if err := cmp.Or(os.WriteFile(ours, []byte(text), 0o644), s.provide(path)); err != nil {
		return err
	}
	return bind(ours, path)
}

// usesSharedMemory reports whether the cluster's files or the user's are in /dev/shm, which must then stay as it is.
func (s *Site) usesSharedMemory() bool {
	dir, _ := os.Readlink("/proc/self/cwd")
	program, _ := os.Executable()
	for _, path := range []string{s.layout.Folder, os.TempDir(), dir, program} {
		if resolved, _ := filepath.EvalSymlinks(path); strings.HasPrefix(resolved+"/", "/dev/shm/") {
			return true
		}
	}
	return false
}

// Try makes a node and an interface, and discards them. It finds whatever would keep real nodes from working.
func (s *Site) Try(addr netip.Prefix, mtu int) error {
	folder := filepath.Join(s.layout.Folder, "trial")
	defer os.RemoveAll(folder)
	for _, dir := range s.layout.Shown {
		if err := os.MkdirAll(filepath.Join(folder, dir), 0o755); err != nil {
			return err
		}
	}
	n, err := s.NewNode("trial", folder)
	if err != nil {
		return err
	}
	defer n.Close()
	eth, err := n.AddInterface("eth0", addr, mtu)
	if err != nil {
		return err
	}
	defer eth.Close()
	return n.Enter(func() error { return nil })
}

// Close releases the site. Its nodes are not affected, but no more can be entered for the first time.
func (s *Site) Close() {
	s.namespaces.close()
	if s.far != nil {
		s.far.namespaces.close()
	}
}
