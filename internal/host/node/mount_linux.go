package node

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

func bind(source, target string) error {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// provide makes sure that there is something to mount on at a path: a folder if the path ends in a
// slash, and otherwise a file. The system's own folders cannot be written, so the nearest one that exists
// is first replaced by a copy that can.
func (s *Site) provide(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	parent := filepath.Dir(filepath.Clean(path))
	if err := s.provide(parent + "/"); err != nil {
		return err
	}
	if !s.writable[parent] {
		if err := shadow(parent); err != nil {
			return err
		}
		s.writable[parent] = true
	}
	os.Remove(path) // a link that leads nowhere
	if strings.HasSuffix(path, "/") {
		s.writable[filepath.Clean(path)] = true
		return os.Mkdir(path, 0o755)
	}
	return os.WriteFile(path, nil, 0o644)
}

// shadow covers a folder with one in memory that has the same entries. An overlay would be simpler, but
// Linux refuses one on a folder that has mounts below it, as /etc has in a container.
func shadow(dir string) error {
	old, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer old.Close()
	entries, err := old.ReadDir(-1)
	if err != nil {
		return err
	}
	if err := mount("softrdma", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := fmt.Sprintf("/proc/thread-self/fd/%d/%s", old.Fd(), entry.Name()), filepath.Join(dir, entry.Name())
		if err := carry(from, to, entry.Type()); err != nil && !os.IsNotExist(err) { // an entry may have gone meanwhile
			return err
		}
	}
	return nil
}

// carry makes an entry of a covered folder appear in the folder that covers it.
func carry(from, to string, kind fs.FileMode) (err error) {
	switch kind {
	case fs.ModeSymlink:
		text, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(text, to)
	case fs.ModeDir:
		err = os.Mkdir(to, 0o755)
	default:
		err = os.WriteFile(to, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return bind(from, to)
}
