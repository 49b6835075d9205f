package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/shim"
)

const (
	folderPrefix = "softrdma-run-"
	libraryName  = "libsoftrdma.so"
)

// A folder is a run's private folder. The run holds a lock on it, by which others know that it lives.
type folder struct {
	path string
	lock *os.File
}

// parents lists the places where a folder may be, best first.
func parents() []string {
	places := []string{"/tmp", "/var/tmp", "/dev/shm"}
	if chosen, err := filepath.Abs(os.TempDir()); err == nil && !slices.Contains(places[:1], chosen) {
		places = append([]string{chosen}, slices.DeleteFunc(places, func(p string) bool { return p == chosen })...)
	}
	return places
}

func newFolder() (*folder, error) {
	// A device's files take about 700 KB. A place with less than ample room is a last resort.
	const ample, least = 16 << 20, 1 << 20
	var reasons []string
	for _, room := range []uint64{ample, least} {
		reasons = nil
		for _, parent := range parents() {
			f, err := newFolderIn(parent, room)
			if err == nil {
				return f, nil
			}
			reasons = append(reasons, fmt.Sprintf("%q: %v", parent, err))
		}
	}
	return nil, fmt.Errorf("no place for the run's files (%s): set TMPDIR", strings.Join(reasons, "; "))
}

func newFolderIn(parent string, room uint64) (*folder, error) {
	const longestSuffix = len("/" + folderPrefix + "4294967295/node250")
	var mount unix.Statfs_t
	switch err := unix.Statfs(parent, &mount); {
	case err != nil:
		return nil, err
	case mount.Flags&unix.ST_NOEXEC != 0:
		return nil, errors.New("mounted noexec")
	case mount.Blocks > 0 && mount.Bavail*uint64(mount.Bsize) < room, mount.Files > 0 && mount.Ffree < room/4096:
		return nil, syscall.ENOSPC
	case len(parent)+longestSuffix > shim.MaxFolder:
		return nil, errors.New("too long for a socket's name")
	case strings.ContainsAny(parent, " :$"):
		return nil, errors.New("LD_PRELOAD cannot name it")
	}
	path, err := os.MkdirTemp(parent, folderPrefix)
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(path)
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		lock.Close()
		os.Remove(path)
		return nil, err
	}
	f := &folder{path, lock}
	if err := f.probe(); err != nil {
		f.remove()
		return nil, err
	}
	return f, nil
}

// probe finds a quota that is used up, which statfs does not show.
func (f *folder) probe() error {
	const name = "probe"
	defer os.Remove(f.join(name))
	return f.write(name, make([]byte, 4096), 0o600)
}

func (f *folder) join(name string) string { return filepath.Join(f.path, name) }

// write makes a file, and any folders above it.
func (f *folder) write(name string, data []byte, mode uint32) error {
	path := f.join(name)
	create := func() (int, error) {
		return unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	}
	fd, err := create()
	if errors.Is(err, unix.ENOENT) && os.MkdirAll(filepath.Dir(path), 0o755) == nil {
		fd, err = create()
	}
	if err != nil {
		return &os.PathError{Op: "create", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	_, err = file.Write(data)
	return errors.Join(err, unix.Fchmod(fd, mode), file.Close())
}

// replace is write in one step, so that no reader sees a part of the file.
func (f *folder) replace(name string, data []byte, mode uint32) error {
	const draft = "draft"
	if err := f.write(draft, data, mode); err != nil {
		os.Remove(f.join(draft))
		return err
	}
	return os.Rename(f.join(draft), f.join(name))
}

func (f *folder) remove() {
	os.RemoveAll(f.path)
	f.lock.Close()
}

// liveFolders returns the folders of this user's runs. It removes those that dead runs have left.
func liveFolders() []string {
	return slices.DeleteFunc(currentFolders(), func(path string) bool { return !lives(path) })
}

func lives(path string) bool {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode().Perm() != 0o700 {
		return false
	}
	if unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true
	}
	// A young folder may belong to a run that has yet to lock it.
	if _, err := os.Lstat(filepath.Join(path, libraryName)); err == nil && time.Since(info.ModTime()) > time.Minute {
		os.RemoveAll(path)
	}
	return false
}
