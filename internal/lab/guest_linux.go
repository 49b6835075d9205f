package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// scratchDir is the guest's HOME and TMPDIR. /tmp stays the host's, where programs are often built.
const scratchDir = "/run/tmp"

// setUpGuest does in the guest what an init system and an administrator would.
func setUpGuest(r *setUpRequest) (facts, error) {
	if err := mountAll(r.Shares); err != nil {
		return facts{}, err
	}
	showWarnings()
	os.Clearenv()
	now := unix.NsecToTimeval(r.Now.UnixNano())
	err := errors.Join(
		os.Setenv("PATH", strings.TrimPrefix(r.Path+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", ":")),
		os.Setenv("HOME", scratchDir),
		os.Setenv("TMPDIR", scratchDir),
		unix.Settimeofday(&now),
		unix.Sethostname([]byte("localhost")),
		unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
	if err != nil {
		return facts{}, err
	}

	link, err := netlink.LinkByName(GuestInterface)
	if err != nil {
		return facts{}, fmt.Errorf("no %s: the kernel needs virtio_net (%w)", GuestInterface, err)
	}
	// Debian's default, fq_codel, drops packets that have queued for long, as they do whenever QEMU is kept waiting.
	_ = sysctl("net/core/default_qdisc", "pfifo_fast") // a kernel without the setting has no such queue
	if err := configure(link, GuestIP, GuestIP6); err != nil {
		return facts{}, err
	}
	if err := netlink.RdmaLinkAdd(GuestDevice, "rxe", GuestInterface); err != nil {
		return facts{}, fmt.Errorf("cannot add %s: the kernel needs rdma_rxe (%w)", GuestDevice, err)
	}

	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return facts{}, err
	}
	found := facts{Release: unix.ByteSliceToString(name.Release[:])}
	err = await(func() (err error) {
		found.GIDs, err = readGIDs()
		return err
	})
	return found, err
}

// showWarnings undoes a kernel argument such as "quiet", which would hide the kernel's warnings from the host.
func showWarnings() {
	const aboveWarning = 5
	text, _ := os.ReadFile("/proc/sys/kernel/printk")
	var level int
	if _, err := fmt.Sscan(string(text), &level); err == nil && level < aboveWarning {
		_ = sysctl("kernel/printk", strconv.Itoa(aboveWarning)) // it could be read, and this is root
	}
}

func mountAll(shares []string) error {
	type mount struct{ source, dir, kind, options string }
	mounts := []mount{
		{"sys", "/sys", "sysfs", ""},
		{"pts", "/dev/pts", "devpts", "ptmxmode=666"},
		{"shm", "/dev/shm", "tmpfs", ""},
		{"tmp", scratchDir, "tmpfs", ""},
	}
	for i, dir := range shares {
		mounts = append(mounts, mount{shareTag(i), dir, "9p", "trans=virtio,version=9p2000.L,msize=512000"})
	}
	for _, m := range mounts {
		if err := os.MkdirAll(m.dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.dir, m.kind, 0, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.dir, err)
		}
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"),
		os.Symlink("fd/2", "/dev/stderr"),
	)
}

// readGIDs returns the indexes of the guest's addresses, once the port is active and has both.
func readGIDs() (map[netip.Addr]int, error) {
	const port = "/sys/class/infiniband/" + GuestDevice + "/ports/1/"
	if state, err := os.ReadFile(port + "state"); err != nil || !strings.Contains(string(state), "ACTIVE") {
		return nil, errors.Join(fmt.Errorf("%s is not active", GuestDevice), err)
	}
	indexes := map[netip.Addr]int{}
	for i := range 8 {
		text, _ := os.ReadFile(fmt.Sprint(port, "gids/", i))
		if gid, err := netip.ParseAddr(strings.TrimSpace(string(text))); err == nil {
			indexes[gid.Unmap()] = i
		}
	}
	for _, ip := range []string{GuestIP, GuestIP6} {
		if _, ok := indexes[netip.MustParseAddr(ip)]; !ok {
			return nil, fmt.Errorf("%s has no GID for %s", GuestDevice, ip)
		}
	}
	return indexes, nil
}
