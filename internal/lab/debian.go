package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// packagedKernel returns the kernel in a package's file, or in the two files of a split package.
func packagedKernel(ctx context.Context, deb string, progress io.Writer) (kernel, error) {
	debs, sum := withSiblings(deb), sha256.New()
	for _, deb := range debs {
		info, err := os.Stat(deb)
		if err != nil {
			return kernel{}, err
		}
		fmt.Fprint(sum, deb, info.Size(), info.ModTime().UnixNano())
	}
	return cachedKernel(ctx, fmt.Sprintf("package-%x", sum.Sum(nil)[:8]), func(dir string) error {
		fmt.Fprintf(progress, "unpacking %s into %s\n", filepath.Base(deb), filepath.Dir(dir))
		return unpack(ctx, dir, debs...)
	})
}

// The files of one entry in the cache.
const (
	imageFile   = "vmlinuz"
	directFile  = "vmlinux" // absent unless QEMU can boot it
	modulesFile = "modules"
)

// cachedKernel returns an entry of the cache, which fill makes first if need be. An entry appears
// whole or not at all.
func cachedKernel(ctx context.Context, key string, fill func(dir string) error) (kernel, error) {
	cache, err := cacheDir()
	if err != nil {
		return kernel{}, missing("a folder for kernels: set SOFTRDMA_LAB_CACHE (%v)", err)
	}
	dir := filepath.Join(cache, key)
	if !exists(dir) {
		if err := fillEntry(ctx, dir, fill); err != nil {
			return kernel{}, err
		}
	}
	k := kernel{image: filepath.Join(dir, imageFile), modules: filepath.Join(dir, modulesFile)}
	if k.release, err = imageRelease(k.image); err != nil {
		return kernel{}, fmt.Errorf("the cache is damaged: remove %s (%w)", dir, err)
	}
	if direct := filepath.Join(dir, directFile); exists(direct) {
		k.image = direct
	}
	return k, nil
}

func fillEntry(ctx context.Context, dir string, fill func(dir string) error) error {
	unlock, err := lockFile(ctx, filepath.Join(filepath.Dir(dir), "lock"))
	if err != nil {
		return err
	}
	defer unlock()
	if exists(dir) {
		return nil
	}
	partial := dir + ".partial"
	defer os.RemoveAll(partial)
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755)); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return errors.Join(ctx.Err(), err)
	}
	return os.Rename(partial, dir)
}

func cacheDir() (string, error) {
	dir := os.Getenv("SOFTRDMA_LAB_CACHE")
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(user, "softrdma", "lab")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// unpack takes the image and the modules from packages, without installing them.
func unpack(ctx context.Context, dir string, debs ...string) error {
	for _, deb := range debs {
		if err := unpackOne(ctx, deb, dir); err != nil {
			return err
		}
	}
	image, err := os.ReadFile(filepath.Join(dir, imageFile))
	modules, _ := os.ReadDir(filepath.Join(dir, modulesFile))
	if err != nil || len(modules) == 0 {
		return fmt.Errorf("%q lacks the kernel's image or its modules: name a linux-image package that is not a metapackage, "+
			"or from Linux 6.19 on put the linux-binary and linux-modules packages in one folder, and name either", debs)
	}
	if direct := directImage(ctx, image); direct != nil {
		return os.WriteFile(filepath.Join(dir, directFile), direct, 0o644)
	}
	return nil
}

func unpackOne(ctx context.Context, deb, dir string) error {
	cmd, err := dpkgDeb.command(ctx, "--fsys-tarfile", deb)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	archive, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err = extract(tar.NewReader(archive), dir)
	_, _ = io.Copy(io.Discard, archive) // lets dpkg-deb finish
	if err := errors.Join(err, cmd.Wait()); err != nil {
		return fmt.Errorf("unpacking %q: %w: %s", deb, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// usefulModule leaves out the drivers of hardware that the guest lacks, which are most of a package.
var usefulModule = regexp.MustCompile(`/kernel/(arch/|crypto/|lib/|net/|fs/(9p|configfs|netfs|fscache|overlayfs)/|` +
	`drivers/(virtio/|infiniband/(core|sw)/|char/virtio|net/[^/]+$|net/(bonding|vxlan)/))`)

func extract(archive *tar.Reader, dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, modulesFile), 0o755); err != nil {
		return err
	}
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var target string
		switch base := path.Base(entry.Name); {
		case entry.Typeflag != tar.TypeReg:
			continue
		case strings.HasPrefix(base, "vmlinuz"):
			target = filepath.Join(dir, imageFile)
		case base == builtinFile, moduleName(base) != "" && usefulModule.MatchString(entry.Name):
			target = filepath.Join(dir, modulesFile, base)
		default:
			continue
		}
		f, err := os.Create(target)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, archive)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
}
