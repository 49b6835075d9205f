package lab

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

const qemuProgram = "qemu-system-x86_64"

// A MissingError says what this machine lacks to run the lab, and how to get it.
type MissingError struct {
	Need string // completes "the lab needs ..."
}

func (e *MissingError) Error() string { return "the lab needs " + e.Need }

func missing(format string, args ...any) error {
	return &MissingError{Need: fmt.Sprintf(format, args...)}
}

// checkMachine names all the packages that are missing, so that one installation is enough.
func checkMachine() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return missing("Linux on x86-64, since its guest runs the host's programs")
	}
	var packages []string
	if _, err := lookPath(qemuProgram); err != nil {
		packages = append(packages, "qemu-system-x86")
	}
	if _, err := staticBusybox(); err != nil {
		packages = append(packages, "busybox-static")
	}
	if len(packages) > 0 {
		return missing("packages that are not installed: apt-get install %s", strings.Join(packages, " "))
	}
	tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		return missing("/dev/net/tun: be root, or give a container --device /dev/net/tun (%v)", err)
	}
	return tun.Close()
}

// lookPath also looks where Debian keeps programs that are not on an ordinary user's PATH.
func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return exec.LookPath("/usr/sbin/" + name)
	}
	return path, nil
}

// staticBusybox finds a busybox that runs before any library can be reached.
func staticBusybox() (string, error) {
	path, err := lookPath("busybox")
	if err != nil {
		return "", err
	}
	f, err := elf.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", fmt.Errorf("%s is linked dynamically", path)
	}
	return path, nil
}

// A tool is a program of the host that only some uses of the lab need.
type tool struct{ program, debianPackage string }

var (
	aptCache = tool{"apt-cache", "apt"}
	aptGet   = tool{"apt-get", "apt"}
	dpkgDeb  = tool{"dpkg-deb", "dpkg"}
	nft      = tool{"nft", "nftables"}
)

func (t tool) command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	path, err := lookPath(t.program)
	if err != nil {
		return nil, missing("%s: apt-get install %s", t.program, t.debianPackage)
	}
	return exec.CommandContext(ctx, path, args...), nil
}

// filter runs the tool on the input and returns its output.
func (t tool) filter(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	cmd, err := t.command(ctx, args...)
	if err != nil {
		return nil, err
	}
	cmd.Stdin = bytes.NewReader(input)
	return output(cmd)
}

// output is like cmd.Output, but its error holds what the program said.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", cmd.Path, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// decompress undoes the compressions that Linux uses for modules, and returns other data as it is.
func decompress(ctx context.Context, data []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xfd7zXZ\x00")):
		return tool{"xz", "xz-utils"}.filter(ctx, data, "-dc")
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return tool{"zstd", "zstd"}.filter(ctx, data, "-dc")
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return tool{"gzip", "gzip"}.filter(ctx, data, "-dc")
	}
	return data, nil
}
