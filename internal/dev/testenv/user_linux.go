package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const nobody = 65534

// Unprivileged makes cmd, which has not started, run with no privilege and no home folder, and
// returns it. Root's command runs as nobody, so it can reach only files that are open to all: see
// [Binary] and [PublicDir]. Its folder is / unless cmd.Dir is set.
func Unprivileged(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "XDG_")
	}), "HOME=/nonexistent", "USER=nobody", "LOGNAME=nobody")
	if !slices.ContainsFunc(cmd.Env, ownTemp) {
		cmd.Env = append(cmd.Env, "TMPDIR="+publicTemp())
	}
	if cmd.Dir == "" {
		cmd.Dir = "/"
	}
	if os.Geteuid() != 0 {
		return cmd
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	attr := cmd.SysProcAttr
	if outerUID() == "0" {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		return cmd
	}
	// Root of a user namespace has no other ID to change to. In a nested one it can be nobody,
	// with no capability.
	attr.Cloneflags |= syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, Size: 1}}
	return cmd
}

// ownTemp reports whether a variable gives a command another TMPDIR than the test's.
func ownTemp(variable string) bool {
	dir, ok := strings.CutPrefix(variable, "TMPDIR=")
	return ok && dir != os.Getenv("TMPDIR")
}

// publicTemp returns the folder for temporary files, or /tmp if that folder is closed to other users.
func publicTemp() string {
	need := fs.FileMode(0o003) // write and search, and above it only search
	for dir := filepath.Clean(os.TempDir()); dir != filepath.Dir(dir); dir, need = filepath.Dir(dir), 0o001 {
		if info, err := os.Stat(dir); err != nil || info.Mode()&need != need {
			return "/tmp"
		}
	}
	return os.TempDir()
}

func checkOwner(dir string) error {
	var stat syscall.Stat_t
	if err := syscall.Lstat(dir, &stat); err != nil {
		return err
	}
	if int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user: remove it or set TMPDIR", dir)
	}
	return nil
}

func lockFile(path string) (unlock func(), err error) {
	// In a sticky folder, O_CREAT is refused on a file that another user made.
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	}
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
