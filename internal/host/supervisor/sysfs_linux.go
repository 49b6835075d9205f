package supervisor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// A sysfs is a host's share of /sys and /dev, as files in its folder.
type sysfs struct {
	folder *folder
	due    atomic.Bool // refreshSoon has set a timer

	mu sync.Mutex
	// dormant puts off the writing until wake.
	dormant bool
	// devices is nil after stop, so that a process that outlives the host cannot bring the folder back.
	devices map[*uverbs.Device]*shown
}

// shown is what sysfs holds of one device.
type shown struct {
	number int
	live   map[string]string // the files that change, as they were last written
}

func newSysfs(f *folder) *sysfs {
	return &sysfs{folder: f, dormant: true, devices: map[*uverbs.Device]*shown{}}
}

// showCommon writes the files that belong to no device.
func (s *sysfs) showCommon() error {
	return cmp.Or(
		s.folder.write("dev/infiniband/rdma_cm", nil, shim.ModeCM),
		s.write(map[string]string{
			"sys/class/infiniband_verbs/abi_version": "6",
			"sys/class/misc/rdma_cm/abi_version":     fmt.Sprint(ucma.ABIVersion),
			"sys/class/misc/rdma_cm/dev":             fmt.Sprintf("%d:%d", shim.CMMajor, shim.CMMinor),
		}),
		os.MkdirAll(s.folder.join("sys/class/infiniband"), 0o755), // even with no device plugged in
		os.MkdirAll(s.folder.join(uverbs.PCIRoot), 0o755),
	)
}

// wake makes all the files present and up to date.
func (s *sysfs) wake() error {
	s.mu.Lock()
	var err error
	if s.dormant {
		s.dormant = false
		err = s.showCommon()
		for d, entry := range s.devices {
			err = cmp.Or(err, s.show(d, entry))
		}
		if s.dormant = err != nil; s.dormant { // so that the next command can try again
			os.RemoveAll(s.folder.join("sys"))
			os.RemoveAll(s.folder.join("dev"))
		}
	}
	s.mu.Unlock()
	return cmp.Or(err, s.refresh())
}

func (s *sysfs) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.devices = nil
}

func (s *sysfs) add(d *uverbs.Device, number int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices == nil {
		return syscall.ENODEV
	}
	s.devices[d] = &shown{number: number}
	if s.dormant {
		return nil
	}
	return s.show(d, s.devices[d])
}

// show writes a device's files. The links by which programs find the device come last.
func (s *sysfs) show(d *uverbs.Device, entry *shown) error {
	entry.live = d.SysfsLive()
	err := cmp.Or(
		s.write(d.Sysfs()),
		s.write(entry.live),
		s.folder.write("dev/infiniband/"+d.File(), make([]byte, entry.number), shim.ModeVerbs), // its size is its number
	)
	for _, inner := range []bool{true, false} {
		for name, target := range d.SysfsLinks() {
			if strings.HasPrefix(name, d.SysfsHome()) == inner {
				err = cmp.Or(err, s.link(name, target))
			}
		}
	}
	return err
}

func (s *sysfs) remove(d *uverbs.Device) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.devices, d)
	for name := range d.SysfsLinks() {
		os.Remove(s.folder.join(name))
	}
	os.Remove(s.folder.join("dev/infiniband/" + d.File()))
	os.RemoveAll(s.folder.join(d.SysfsHome()))
}

// refresh brings the files that change up to date.
func (s *sysfs) refresh() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dormant {
		return nil
	}
	for d, entry := range s.devices {
		for name, text := range d.SysfsLive() {
			if entry.live[name] == text {
				continue
			}
			if err := s.folder.replace(name, []byte(text+"\n"), 0o444); err != nil {
				return err
			}
			entry.live[name] = text
		}
	}
	return nil
}

// refreshSoon is for programs that read a real /sys without the shim, and so cannot ask for a refresh.
func (s *sysfs) refreshSoon() {
	const delay = 500 * time.Millisecond
	if !s.due.Load() && !s.due.Swap(true) {
		time.AfterFunc(delay, func() {
			s.due.Store(false)
			_ = s.refresh() // the figures stay as they were
		})
	}
}

func (s *sysfs) write(files map[string]string) error {
	for name, text := range files {
		if err := s.folder.write(name, []byte(text+"\n"), 0o444); err != nil {
			return err
		}
	}
	return nil
}

// link makes a relative link, as Linux does. Its text ends in the name of the target.
func (s *sysfs) link(name, target string) error {
	above, err := filepath.Rel(filepath.Dir(name), filepath.Dir(target))
	if err != nil {
		return err
	}
	path := s.folder.join(name)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(above+"/"+filepath.Base(target), path))
}
