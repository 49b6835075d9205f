package supervisor

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/threads"
)

// A supervisor is the process behind a run or a cluster, with the hosts that it serves.
type supervisor struct {
	config  Config
	started time.Time
	folder  *folder
	janitor *companion
	log     *reporter
	cluster *cluster // nil in a run

	mu       sync.Mutex // lets one request at a time change or describe the hosts
	hosts    []*host
	rules    ruleSet
	finished bool
}

// newSupervisor makes the private folder. The caller adds the hosts, and must call finish.
func newSupervisor(config Config) (*supervisor, error) {
	// Each thread that waits in the kernel holds one of these until the runtime takes it back, which
	// can delay the others for milliseconds.
	if err := threads.Prepare(max(runtime.GOMAXPROCS(0), 8)); err != nil {
		return nil, err
	}

	folder, err := newFolder()
	if err != nil {
		return nil, err
	}
	return &supervisor{
		config: config, started: time.Now(), folder: folder, janitor: startJanitor(folder), log: newReporter(&config),
	}, nil
}

// finish closes the hosts, completes the result and removes the folder.
func (s *supervisor) finish(result *Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	killProcesses(s.hosts...)
	var closing sync.WaitGroup // each host may wait for its last packets, and in the kernel for its interfaces
	for _, h := range s.hosts {
		switch {
		case h.dead.Load():
		case threads.Take():
			closing.Go(func() { h.close(); threads.Give() })
		default:
			h.close()
		}
	}
	closing.Wait()
	s.hintAtSilence()
	for _, f := range s.rules.list(target{}, s.devices()) {
		result.Faults = append(result.Faults, fault.Count{Rule: f.Rule, Fired: f.Fired})
	}
	if s.cluster != nil {
		s.cluster.close()
	}
	s.folder.remove()
	s.janitor.dismiss(s.folder)
	s.log.finish(result)
}

// writeLibrary puts the shim in a folder. The shim looks for its host's files in home.
func writeLibrary(f *folder, home string, check bool) error {
	library, err := shim.Library(runtime.GOARCH, home, check)
	if err != nil {
		return err
	}
	return f.write(libraryName, library, 0o555)
}

// Run runs a command until it ends, on one host with the given devices. It takes over the
// process's signals and children, so a process can call it once and should do little else.
func Run(config Config) (result Result, err error) {
	signals := catchSignals()
	path, err := findCommand(config.Command[0])
	if err != nil {
		return result, err
	}
	s, err := newSupervisor(config)
	if err != nil {
		return result, err
	}
	defer s.finish(&result)
	if err := s.startRun(); err != nil {
		return result, err
	}

	s.hosts[0].starting(path)
	if why := unreachable(path); why != "" {
		await(s.log.report(diag.Diagnostic{Kind: diag.Unreachable, Message: config.Command[0] + " " + why}))
	}
	status, err := runCommand(path, config.Command, applied(s.environment(s.hosts[0])), signals)
	return resultOf(status), err
}

// startRun makes the one host of a run, whose folder is the supervisor's own.
func (s *supervisor) startRun() error {
	if err := writeLibrary(s.folder, s.folder.path, s.config.Check); err != nil {
		return fmt.Errorf("preparing %s: %w", s.folder.path, err)
	}
	if err := s.addFirstRules(); err != nil {
		return err
	}
	h := newHost(s, "", s.folder, s.config.Devices)
	s.hosts = []*host{h}
	if err := h.start(); err != nil {
		return err
	}
	if err := h.wake(); err != nil {
		return err
	}
	return s.open()
}
