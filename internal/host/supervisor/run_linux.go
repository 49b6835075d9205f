package supervisor

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
	"github.com/softrdma/softrdma/wire"
)

// A run is a device with all that lets programs reach it.
type run struct {
	command []string
	started time.Time
	folder  *folder
	log     *explainer
	verbs   *uverbs.Device
	cm      *ucma.Service

	sysfsLock sync.Mutex
	sysfs     map[string]string // the files as they were last written
}

// Run runs a command until it ends, with a device on link, and closes the link. It takes over the
// process's signals and children, so a process can call it once and should do little else.
func Run(link wire.Link, config Config) (result Result, err error) {
	defer link.Close()
	signals := catchSignals()
	path, err := findCommand(config.Command[0])
	if err != nil {
		return result, err
	}
	// Each thread that waits in the kernel holds one of these until the runtime takes it back, which
	// can delay the others for milliseconds.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 8))

	r := &run{command: config.Command, started: time.Now(), log: newExplainer(config.Log), sysfs: map[string]string{}}
	defer r.log.finish()
	if r.folder, err = newFolder(); err != nil {
		return result, err
	}
	defer startJanitor(r.folder).dismiss(r.folder)
	defer r.removeFolder()
	if err := r.openDevice(link, config); err != nil {
		return result, err
	}
	defer func() { result.Faults = r.closeDevice() }()
	if err := r.furnish(); err != nil {
		return result, fmt.Errorf("preparing %s: %w", r.folder.path, err)
	}

	if why := unreachable(path); why != "" {
		r.log.say(fmt.Sprintf("%s %s, so it will not see the device; programs that it starts may", config.Command[0], why))
	}
	go liveFolders() // clears away what crashed runs have left
	status, err := runCommand(path, config.Command, environment(r.folder.join(libraryName)), signals)
	if result.Status = status.ExitStatus(); status.Signaled() {
		result.Status, result.Signal = 128+int(status.Signal()), status.Signal()
	}
	return result, err
}

func (r *run) openDevice(link wire.Link, config Config) (err error) {
	r.verbs, err = uverbs.Open(link, uverbs.Config{
		Faults: config.Faults, Seed: config.Seed, Recorder: config.Recorder, BusyPoll: config.BusyPoll, Explain: r.log.post,
	})
	if err != nil {
		return err
	}
	n, gids := r.verbs.NIC(), r.verbs.GIDs()
	service := ucma.Config{Manager: n.CM(), Lock: n, GUID: n.GUID(), GIDs: gids, Explain: r.log.post}
	if gids[0].IsLoopback() {
		service.Neighbours = newNeighbours(r.folder, gids[0])
	}
	r.cm = ucma.New(service)
	return nil
}

// closeDevice disconnects whatever the command has left, and returns how often each fault fired.
func (r *run) closeDevice() []fault.Count {
	r.cm.Close()
	_ = r.verbs.Close() // the command has ended, and its status matters more
	n := r.verbs.NIC()
	n.Lock()
	defer n.Unlock()
	return n.FaultCounts()
}

// furnish fills the folder and starts to serve its sockets.
func (r *run) furnish() error {
	library, err := shim.Library(runtime.GOARCH, r.folder.path)
	if err != nil {
		return err
	}
	return cmp.Or(
		r.folder.write(libraryName, library, 0o555),
		r.folder.write("dev/infiniband/uverbs0", nil, shim.ModeVerbs),
		r.folder.write("dev/infiniband/rdma_cm", nil, shim.ModeCM),
		r.writeSysfs(map[string]string{
			"sys/class/misc/rdma_cm/abi_version": fmt.Sprint(ucma.ABIVersion),
			"sys/class/misc/rdma_cm/dev":         shim.DevCM,
		}),
		r.writeSysfs(r.verbs.Sysfs()),
		r.refresh(),
		r.listen(shim.SocketName, unix.SOCK_SEQPACKET, r.answer),
		r.listen(statusSocket, unix.SOCK_STREAM, r.sendStatus),
	)
}

// removeFolder also keeps a process that outlives the command from bringing the folder back.
func (r *run) removeFolder() {
	r.sysfsLock.Lock()
	defer r.sysfsLock.Unlock()
	r.sysfs = nil
	r.folder.remove()
}

// refresh brings the files of sysfs that change up to date.
func (r *run) refresh() error {
	r.sysfsLock.Lock()
	defer r.sysfsLock.Unlock()
	if r.sysfs == nil {
		return syscall.ENODEV
	}
	return r.writeSysfs(r.verbs.SysfsLive())
}

func (r *run) writeSysfs(files map[string]string) error {
	for name, text := range files {
		old, exists := r.sysfs[name]
		write := r.folder.write
		if exists {
			write = r.folder.replace
		}
		if old != text {
			if err := write(name, []byte(text+"\n"), 0o444); err != nil {
				return err
			}
			r.sysfs[name] = text
		}
	}
	return nil
}
