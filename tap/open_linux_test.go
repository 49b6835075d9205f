package tap

import (
	"errors"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/wire"
)

func named(name string) Config { return Config{Name: name, Addrs: prefixes("198.18.0.2/24")} }

func exists(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

func TestOnlyANewTAPGoesWithTheLink(t *testing.T) {
	if !inLab(t) {
		return
	}
	run(t, "ip tuntap add kept mode tap", "ip link set kept mtu 9000")
	for _, c := range []struct {
		name, wantName string
		mtu, wantMTU   int
	}{{"kept", "kept", 0, 9000}, {"kept", "kept", 2000, 2000}, {"made", "made", 4200, 4200}, {"", "softrdma0", 0, 1500}} {
		config := named(c.name)
		config.MTU = c.mtu
		link := mustOpen(t, config)
		iface, err := net.InterfaceByName(c.wantName)
		if info := link.Info(); err != nil || info.Name != c.wantName || info.MTU != c.wantMTU || iface.MTU < info.MTU || iface.Flags&net.FlagUp == 0 {
			t.Errorf("%q: link %+v, interface %+v, %v", c.name, info, iface, err)
		}
		if err := link.Close(); err != nil || exists(c.wantName) != (c.name == "kept") {
			t.Errorf("%q: after Close (%v) it exists: %v", c.name, err, exists(c.wantName))
		}
	}
}

func TestChildrenNeverInheritTheTAP(t *testing.T) {
	if !inLab(t) {
		return
	}
	run(t, "ip tuntap add held mode tap")
	mustOpen(t, named("held"))
	stop := make(chan struct{})
	var opener sync.WaitGroup
	defer opener.Wait()
	defer close(stop)
	opener.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
			}
			if link, err := Open(named("made")); err == nil {
				link.Close()
			}
		}
	})
	for range 20 {
		if out := run(t, "ls -l /proc/self/fd"); strings.Contains(out, clonePath) {
			t.Fatal(out)
		}
	}
}

// onOwnThread opens a link after prepare has changed a thread, which ends with the call.
func onOwnThread(t *testing.T, prepare func() error, config Config) error {
	t.Helper()
	result := make(chan [2]error)
	go func() {
		runtime.LockOSThread()
		if err := prepare(); err != nil {
			result <- [2]error{err}
			return
		}
		link, err := Open(config)
		if err == nil {
			err = link.Close()
		}
		result <- [2]error{nil, err}
	}()
	errs := <-result
	if errs[0] != nil {
		t.Fatal(errs[0])
	}
	return errs[1]
}

func dropCapabilities() error {
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// hideCloneDevice covers /dev/net, in a mount namespace of the thread's own.
func hideCloneDevice() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Mount("tmpfs", "/dev/net", "tmpfs", 0, "")
}

func openTAPs(t *testing.T) (n int) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == clonePath {
			n++
		}
	}
	return n
}

func TestOpenSaysWhatToDo(t *testing.T) {
	if !inLab(t) {
		return
	}
	bridge(t, "", "busy", "bridged")
	run(t, "ip tuntap add mine mode tap user 0", "ip link set mine up", "ip tuntap add asleep mode tap user 0",
		"ip tuntap add many mode tap multi_queue", "ip address add 198.18.0.2/24 dev br0")
	mustOpen(t, Config{Name: "busy", Addrs: prefixes("198.18.0.3/24")})
	asIs := func() error { return nil }
	jumbo := named("mine")
	jumbo.MTU = 9000
	for _, c := range []struct {
		prepare func() error
		config  Config
		cause   error
		says    string
	}{
		{dropCapabilities, named("new"), syscall.EPERM, "CAP_NET_ADMIN: first run \"sudo ip tuntap add new mode tap user 0"},
		{dropCapabilities, named("asleep"), syscall.ENETDOWN, "sudo ip link set asleep up"},
		{asIs, named("busy"), syscall.EBUSY, "another program has busy open"},
		{asIs, named("lo"), syscall.EINVAL, "not a TAP"},
		{asIs, named("many"), syscall.EINVAL, "single queue"},
		{asIs, named("bridged"), syscall.EADDRINUSE, "the kernel's address on br0"},
		{asIs, jumbo, nil, "sudo ip link set mine mtu 9000"},
		{hideCloneDevice, named("mine"), syscall.ENOENT, "modprobe tun"},
	} {
		checkError(t, onOwnThread(t, c.prepare, c.config), c.cause, c.says)
	}
	if err := onOwnThread(t, dropCapabilities, named("mine")); err != nil || !exists("mine") {
		t.Errorf("the user's own TAP needs no privilege, but: %v", err)
	}
	if n := openTAPs(t); n != 1 {
		t.Errorf("%d descriptors are open, want only that of the busy TAP", n)
	}
}

func TestDownDeletedAndClosed(t *testing.T) {
	if !inLab(t) {
		return
	}
	link := mustOpen(t, named("tap0"))
	packets, arrived := [][]byte{roce(own4, group4, 1, 0)}, make([][]byte, 1)
	run(t, "ip link set tap0 down")
	checkError(t, link.Send(packets), syscall.ENETDOWN, "ip link set tap0 up")
	run(t, "ip link set tap0 up")
	if err := link.Send(packets); err != nil {
		t.Error(err)
	}

	broken := make(chan error)
	go func() {
		var err error
		for ; err == nil; _, err = link.Receive(arrived) {
			link.Wait(wire.Never)
		}
		broken <- err
	}()
	run(t, "ip link delete tap0")
	checkError(t, <-broken, syscall.ENODEV, "deleted")

	if err := errors.Join(link.Close(), link.Close(), link.Leave(group4)); err != nil {
		t.Error(err)
	}
	link.Wait(wire.Never)
	_, err := link.Receive(arrived)
	for _, err := range []error{err, link.Send(packets), link.Join(group4)} {
		checkError(t, err, net.ErrClosed)
	}
}
