package node

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Node is one machine's namespaces. Its methods are called one at a time.
type Node struct {
	site         *Site
	name, folder string
	namespaces   namespaces
}

// NewNode makes a node whose network has only lo. The folder becomes its home, as the [Layout] describes.
func (s *Site) NewNode(name, folder string) (*Node, error) {
	n := &Node{site: s, name: name, folder: folder, namespaces: namespaces{}}
	if err := (namespaces{}).within(n.build); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) build() error {
	if err := n.namespaces.unshare("net", "uts", "ipc"); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(n.name)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	gid := fmt.Sprint(os.Getegid())
	disableIPv6()
	tune("ipv4/conf/all/rp_filter", "0") // the answer to one rail's packet may come on another
	tune("ipv4/conf/default/rp_filter", "0")
	tune("ipv4/ping_group_range", gid+" "+gid)
	if err := netlink.LinkSetUp(numbered(1)); err != nil {
		return fmt.Errorf("bringing up lo: %w", err)
	}
	return nil
}

// tune changes a setting of the thread's network. The settings are read-only in a container, and a node works without them.
func tune(name, value string) { _ = os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }

// disableIPv6 keeps new interfaces from soliciting routers for ever.
func disableIPv6() { tune("ipv6/conf/default/disable_ipv6", "1") }

// Enter calls do on a thread that is on the node, and so are the processes that it starts. The first call
// makes the node's mounts, for which the folders that the [Layout] shows must exist.
func (n *Node) Enter(do func() error) error {
	if n.namespaces["mnt"] != nil {
		return n.namespaces.within(do)
	}
	return n.namespaces.within(func() error {
		mounts := namespaces{}
		err := n.site.namespaces.enter()
		if err == nil {
			err = mounts.unshare("mnt")
		}
		if err == nil {
			err = n.mount()
		}
		if err != nil {
			mounts.close()
			return err
		}
		n.namespaces["mnt"] = mounts["mnt"]
		return do()
	})
}

func (n *Node) mount() error {
	layout := n.site.layout
	if err := n.showNetwork(); err != nil {
		return err
	}
	for _, dir := range layout.Shown {
		if err := bind(filepath.Join(n.folder, dir), "/"+dir); err != nil {
			return err
		}
	}
	// UCX and others use shared memory between processes that have the same boot ID. A machine that lacks
	// one of these files has no program that reads it.
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	_ = n.cover("/proc/sys/kernel/random/boot_id", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	_ = n.cover("/etc/hostname", n.name)
	if !n.site.usesSharedMemory() {
		_ = mount("softrdma", "/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777")
	}
	return bind(n.folder, layout.Home)
}

// cover puts a file of one line in place of another.
func (n *Node) cover(path, line string) error {
	ours := filepath.Join(n.folder, filepath.Base(path))
	if err := os.WriteFile(ours, []byte(line+"\n"), 0o644); err != nil {
		return err
	}
	return bind(ours, path)
}

// showNetwork makes sysfs list the node's interfaces. A mount of sysfs shows the network of whoever made it.
func (n *Node) showNetwork() error {
	fresh := n.site.layout.Home // which is free until the end of mount
	var err error
	for _, flags := range []uintptr{0, unix.MS_RDONLY} { // a read-only /sys allows only a read-only copy
		if err = mount("sysfs", fresh, "sysfs", flags|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err == nil {
			err = cmp.Or(bind(fresh+"/class/net", "/sys/class/net"), bind(fresh+"/devices/virtual/net", "/sys/devices/virtual/net"))
			return cmp.Or(err, os.NewSyscallError("umount", unix.Unmount(fresh, unix.MNT_DETACH)))
		}
	}
	return n.imitateNetwork()
}

// imitateNetwork describes the interfaces as they are now, in plain files. Linux refuses to mount sysfs in a
// container that hides a part of it.
func (n *Node) imitateNetwork() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	root := filepath.Join(n.folder, "net")
	for _, link := range links {
		a, kind := link.Attrs(), unix.ARPHRD_ETHER
		if a.RawFlags&unix.IFF_LOOPBACK != 0 {
			kind = unix.ARPHRD_LOOPBACK
		}
		err = cmp.Or(err, os.MkdirAll(filepath.Join(root, a.Name), 0o755))
		for name, text := range map[string]string{
			"ifindex": fmt.Sprint(a.Index), "mtu": fmt.Sprint(a.MTU), "type": fmt.Sprint(kind),
			"address": cmp.Or(a.HardwareAddr.String(), "00:00:00:00:00:00"), "operstate": a.OperState.String(),
		} {
			err = cmp.Or(err, os.WriteFile(filepath.Join(root, a.Name, name), []byte(text+"\n"), 0o644))
		}
	}
	return cmp.Or(err, bind(root, "/sys/class/net"))
}

// Close releases the namespaces, which end with the last process and the last [Interface] in them.
func (n *Node) Close() { n.namespaces.close() }
