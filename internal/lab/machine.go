package lab

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// bootLimit is generous, since an emulated CPU may get a small share of a real one.
	bootLimit = 5 * time.Minute
	// kvmBootLimit ends the wait for a KVM that opens and then runs nothing, as nested ones may.
	kvmBootLimit = 20 * time.Second
	// killLimit is how long a killed command may take to end before the guest counts as hung.
	killLimit = 30 * time.Second
)

// A machine is a QEMU process and the line to the agent within.
type machine struct {
	session *yamux.Session
	console console
	kill    context.CancelFunc
	exited  chan struct{}
}

// boot starts a guest with KVM if that works, and otherwise with an emulated CPU.
func boot(ctx context.Context, config Config, k kernel, initramfs []byte, port *os.File, log io.Writer) (*machine, facts, error) {
	try := func(accelerator string, limit time.Duration) (*machine, facts, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
		defer cancel()
		args, err := qemuArguments(config, k, accelerator)
		if err != nil {
			return nil, facts{}, err
		}
		m, line, err := launch(args, initramfs, port, log)
		if err != nil {
			return nil, facts{}, err
		}
		disarm := context.AfterFunc(ctx, m.kill)
		found, err := m.setUp(line, config.Share)
		if !disarm() {
			err = context.Cause(ctx)
		}
		if err != nil {
			m.stop()
			line.Close()
			return nil, facts{}, &BootError{fmt.Errorf("booting Linux %s: %w%s", k.release, err, m.lastWords())}
		}
		return m, found, nil
	}
	if kvmOffered() {
		if m, found, err := try("kvm", kvmBootLimit); err == nil || ctx.Err() != nil {
			return m, found, err
		}
		fmt.Fprintln(config.Progress, "no boot with KVM: emulating the CPU (SOFTRDMA_LAB_KVM=0 skips the attempt)")
	}
	return try("tcg", bootLimit)
}

func kvmOffered() bool {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	if os.Getenv("SOFTRDMA_LAB_KVM") == "0" || !regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) {
		return false
	}
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	return err == nil && f.Close() == nil
}

// kernelArguments keep the console for warnings and worse, end QEMU at a panic, and leave out what
// costs an emulated CPU time and protects nothing here. ACPI itself stays: without its timers, a
// loaded host makes the clock's calibration fail.
const kernelArguments = "console=ttyS0 loglevel=5 panic=-1 oops=panic net.ifnames=0 " +
	"mitigations=off nokaslr rodata=off init_on_alloc=0 audit=0 cryptomgr.notests noreplace-smp " +
	"nowatchdog no_timer_check tsc=reliable acpi=noirq"

// The descriptors that QEMU inherits.
const (
	initramfsFD = 3 + iota
	portFD
	lineFD
)

func qemuArguments(config Config, k kernel, accelerator string) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var agent strings.Builder // any name survives the kernel's parser in this form
	for _, b := range []byte(filepath.Base(self)) {
		fmt.Fprintf(&agent, `\x%02x`, b)
	}
	line := []string{kernelArguments, "agent=" + agent.String()}
	if config.ConsoleLog != "" {
		line = append(line, "loglevel=8 earlyprintk=serial")
	}
	cpu := "max,la57=off"
	if accelerator == "tcg" {
		// With these two, Linux and the C library copy by "rep movsb", which QEMU emulates a byte at a time.
		cpu += ",erms=off,fsrm=off"
	}
	args := []string{
		"-accel", accelerator, "-cpu", cpu, "-smp", fmt.Sprintf("%d,sockets=%[1]d", config.CPUs), "-m", "2G",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", k.image, "-initrd", fmt.Sprint("/proc/self/fd/", initramfsFD),
		"-append", strings.Join(slices.Concat(line, config.KernelArgs), " "),
		"-device", "virtio-net-pci,netdev=net,romfile=,rx_queue_size=1024,mac=" + GuestMAC,
		"-chardev", fmt.Sprint("socket,id=line,fd=", lineFD),
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=line,nr=1",
	}
	args = append(args, networkArguments(config.Socket)...)
	export := func(tag, dir, readOnly string) {
		args = append(args, "-virtfs", fmt.Sprintf("local,security_model=none,multidevs=remap,mount_tag=%s,readonly=%s,path=%s",
			tag, readOnly, strings.ReplaceAll(dir, ",", ",,")))
	}
	export("root", "/", "on")
	export("agent", filepath.Dir(self), "on") // it may lie where the guest mounts something of its own
	for i, dir := range config.Share {
		export(shareTag(i), dir, "off")
	}
	return args, nil
}

// networkArguments make the netdev "net": the bridge's port, or a hub that joins that port and a socket.
func networkArguments(socket string) []string {
	if socket == "" {
		return []string{"-netdev", fmt.Sprint("tap,id=net,fd=", portFD)}
	}
	return []string{
		"-netdev", fmt.Sprint("tap,id=port,fd=", portFD),
		"-netdev", "stream,id=socket,server=on,addr.type=unix,addr.path=" + strings.ReplaceAll(socket, ",", ",,"),
		"-netdev", "hubport,id=net,hubid=0",
		"-netdev", "hubport,id=to-port,hubid=0,netdev=port",
		"-netdev", "hubport,id=to-socket,hubid=0,netdev=socket",
	}
}

func shareTag(i int) string { return fmt.Sprint("share", i) }

// setUp waits for the agent and has it prepare the guest.
func (m *machine) setUp(line io.ReadWriteCloser, shares []string) (facts, error) {
	if _, err := io.ReadFull(line, make([]byte, 1)); err != nil {
		return facts{}, errors.New("the guest stopped before its agent started")
	}
	var err error
	if m.session, err = yamux.Client(line, lineConfig()); err != nil {
		return facts{}, err
	}
	stream, events, err := m.ask(request{SetUp: &setUpRequest{Now: time.Now(), Shares: shares, Path: os.Getenv("PATH")}})
	if err != nil {
		return facts{}, err
	}
	defer stream.Close()
	var e event
	if err := events.Decode(&e); err != nil {
		return facts{}, fmt.Errorf("the guest stopped: %w", err)
	}
	if e.Err != "" {
		return facts{}, errors.New(e.Err)
	}
	return e.Facts, nil
}

// ask sends a request on a new stream.
func (m *machine) ask(r request) (*yamux.Stream, *gob.Decoder, error) {
	stream, err := m.session.OpenStream()
	if err == nil {
		err = gob.NewEncoder(stream).Encode(r)
	}
	if err != nil {
		return nil, nil, m.lost(err)
	}
	return stream, gob.NewDecoder(stream), nil
}

// lost explains an error on the line.
func (m *machine) lost(err error) error {
	m.kill()
	<-m.exited                                                            // the console is complete now
	return fmt.Errorf("the guest has stopped (%v)%s", err, m.lastWords()) //nolint:errorlint // an io.EOF here is not an orderly end
}

// awaitOrStop waits for a killed command, and stops a guest that is too broken to end it.
func (m *machine) awaitOrStop(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(killLimit):
		fmt.Fprintf(&m.console, "stopped because a killed command did not end in %v\n", killLimit)
		m.stop()
		<-done
	}
}

func (m *machine) stop() {
	m.kill()
	<-m.exited
	if m.session != nil {
		m.session.Close()
	}
}

func (m *machine) lastWords() string {
	if text := strings.TrimSpace(m.console.String()); text != "" {
		return "; its console ends:\n" + text
	}
	return ""
}
