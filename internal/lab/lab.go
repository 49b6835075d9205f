// Package lab boots Linux with the real rdma_rxe driver under QEMU and runs commands in it.
//
// The guest and a spare TAP device hang on one bridge, in the caller's network namespace, which
// must be a private one: see [Isolate] for commands and package labtest for tests.
//
//	guest: rxe0 on eth0          softrdma --tap tap0
//	   198.18.0.2                    198.18.0.3
//	       |                             |
//	       +------------ br0 ------------+
//	                 198.18.0.1
//
// The guest's root is the host's, read-only, so every program of the host runs there. One of them
// is the running program itself, which becomes the guest's agent: importing this package is enough
// for that. The agent is reached over a virtual serial line, so the bridge carries only the traffic
// of the commands.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// The lab's devices.
const (
	Bridge         = "br0"    // on the host; holds HostIP and HostIP6
	TAP            = "tap0"   // on the bridge, free for a device with DeviceIP and DeviceIP6
	GuestPort      = "guest0" // on the bridge; a capture here sees all that the guest sends and receives
	GuestInterface = "eth0"   // in the guest; holds GuestIP and GuestIP6
	GuestDevice    = "rxe0"   // in the guest, on GuestInterface

	// MTU is that of every interface. A path MTU of 4096 fits.
	MTU = 4200
)

// The lab's addresses, from the ranges for benchmarks and for local use.
const (
	HostIP    = "198.18.0.1"
	GuestIP   = "198.18.0.2"
	DeviceIP  = "198.18.0.3"
	HostIP6   = "fd00:18::1"
	GuestIP6  = "fd00:18::2"
	DeviceIP6 = "fd00:18::3"

	Prefix  = "/24" // follows an IPv4 address
	Prefix6 = "/64" // follows an IPv6 address
)

// The Ethernet addresses of Bridge and of GuestInterface.
const (
	HostMAC  = "02:00:00:00:00:01"
	GuestMAC = "02:00:00:00:00:02"
)

// MaxCPUs limits [Config.CPUs].
const MaxCPUs = 64

// maxKernelArgs leaves room for the lab's own arguments in the 2,048 bytes that Linux reads.
const maxKernelArgs = 1024

// A BootError says that a kernel cannot be tested: it lacks a driver, or it did not come up with a working rxe0.
type BootError struct{ err error }

func (e *BootError) Error() string { return e.err.Error() }
func (e *BootError) Unwrap() error { return e.err }

// Config describes a guest. The zero value is a good one.
type Config struct {
	// Kernel is a series of Debian's kernels such as "6.1", a suite such as "sid" for its newest, a
	// kernel package's file, or a kernel image. The default is $SOFTRDMA_LAB_KERNEL, or else DefaultKernel.
	Kernel string
	// KernelArgs are added to the kernel's command line, after the lab's own.
	KernelArgs []string
	// ConsoleLog, if set, names a file for all that the kernel prints, from the start of the boot.
	ConsoleLog string
	// Socket, if set, is a path at which QEMU listens with "-netdev stream". Whatever connects there is
	// on the guest's Ethernet, beside the bridge. Loss on the bridge does not touch its traffic with the guest.
	Socket string
	// CPUs is the number of the guest's processors. The default is 1.
	CPUs int
	// Share lists folders that the guest may write, each at the path that it has on the host.
	// Both sides see changes there at once, whereas the guest caches all other files.
	Share []string
	// Modules lists further kernel modules to load, such as "tun", "veth" or "8021q".
	Modules []string
	// Progress, if set, gets a line before each slow step.
	Progress io.Writer
}

func (c Config) withDefaults() (Config, error) {
	c.Kernel = cmp.Or(c.Kernel, os.Getenv("SOFTRDMA_LAB_KERNEL"), DefaultKernel)
	c.CPUs = cmp.Or(c.CPUs, 1)
	if c.CPUs < 1 || c.CPUs > MaxCPUs {
		return c, fmt.Errorf("a guest has 1 to %d CPUs, not %d", MaxCPUs, c.CPUs)
	}
	if line := strings.Join(c.KernelArgs, " "); len(line) > maxKernelArgs || strings.ContainsAny(line, "\x00\n") {
		return c, fmt.Errorf("the kernel's arguments must be one line of at most %d bytes", maxKernelArgs)
	}
	if info, err := os.Lstat(c.Socket); err == nil && info.Mode().Type() != os.ModeSocket {
		return c, fmt.Errorf("cannot listen at %q: a file that is no socket has that name", c.Socket) // QEMU would remove it
	}
	if c.Progress == nil {
		c.Progress = io.Discard
	}
	shares := make([]string, len(c.Share))
	for i, dir := range c.Share {
		path, err := realPath(dir)
		if err != nil {
			return c, fmt.Errorf("cannot share a folder: %w", err)
		}
		if info, err := os.Stat(path); err != nil || !info.IsDir() || path == "/" {
			return c, fmt.Errorf("cannot share %q: name a folder other than /", dir)
		}
		shares[i] = path
	}
	c.Share = shares
	return c, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// A Lab is a running guest and its network. Its methods may be called concurrently.
type Lab struct {
	network *network
	machine *machine
	facts   facts
	close   func() error
}

// Prepare checks that this machine can run the lab, and fetches the kernel unless it is in the
// cache. Fetching needs the real network, so call Prepare before entering a private namespace.
func Prepare(ctx context.Context, config Config) error {
	_, _, err := prepare(ctx, config)
	return err
}

func prepare(ctx context.Context, config Config) (Config, kernel, error) {
	config, err := config.withDefaults()
	if err != nil {
		return config, kernel{}, err
	}
	if err := checkMachine(); err != nil {
		return config, kernel{}, err
	}
	k, err := findKernel(ctx, config.Kernel, config.Progress)
	return config, k, err
}

// Start makes the network and boots a guest. When it returns, rxe0 is active and has its GIDs.
// The context bounds the boot alone.
//
// It refuses a network namespace in which any interface but lo is up.
func Start(ctx context.Context, config Config) (*Lab, error) {
	config, k, err := prepare(ctx, config)
	if err != nil {
		return nil, err
	}
	initramfs, err := buildInitramfs(ctx, k, config.Modules)
	if err != nil {
		return nil, err
	}
	l, log := new(Lab), new(logFile)
	if config.ConsoleLog != "" {
		if log.file, err = os.Create(config.ConsoleLog); err != nil {
			return nil, fmt.Errorf("cannot write the console log: %w", err)
		}
	}
	if l.network, err = newNetwork(); err != nil {
		return nil, errors.Join(err, log.close())
	}
	fmt.Fprintf(config.Progress, "booting Linux %s\n", k.release)
	start := func() (err error) {
		l.machine, l.facts, err = boot(ctx, config, k, initramfs, l.network.guestPort, log)
		return err
	}
	if config.Socket == "" {
		err = start()
	} else { // QEMU 7.2 crashes if a frame for its socket comes before it listens
		err = l.network.unplugged(start)
	}
	if err != nil {
		if l.machine != nil {
			l.machine.stop()
		}
		return nil, errors.Join(err, l.network.close(), log.close())
	}
	l.close = sync.OnceValue(func() error {
		l.machine.stop()
		return errors.Join(l.network.close(), log.close())
	})
	return l, nil
}

// Close stops the guest with all its commands, and removes the network. It may be called again.
func (l *Lab) Close() error { return l.close() }

// KernelVersion returns what "uname -r" prints in the guest, such as "6.12.122+deb12-amd64".
func (l *Lab) KernelVersion() string { return l.facts.Release }

// GIDIndex returns the index in rxe0's GID table of GuestIP.
func (l *Lab) GIDIndex() int { return l.facts.GIDs[netip.MustParseAddr(GuestIP)] }

// GIDIndex6 returns the index in rxe0's GID table of GuestIP6.
func (l *Lab) GIDIndex6() int { return l.facts.GIDs[netip.MustParseAddr(GuestIP6)] }

// Console returns the end of what the guest's kernel and QEMU have printed. Without a
// [Config.ConsoleLog], that is only warnings, errors and crashes.
func (l *Lab) Console() string { return l.machine.console.String() }

// Warnings returns each warning, BUG, oops and sanitizer report of the guest's kernel so far, whole
// and with its headline first. It does not ask the guest, so it is cheap and works after a crash or Close.
func (l *Lab) Warnings() []string { return l.machine.console.warnings() }
