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
	"slices"
	"strconv"
	"strings"
)

// debianKernel returns the newest kernel of a series that apt knew when the cache was filled.
func debianKernel(ctx context.Context, series string, progress io.Writer) (kernel, error) {
	return cachedKernel(ctx, series, func(dir string) error {
		names, err := aptCache.filter(ctx, nil, "pkgnames", "linux-image-"+series+".")
		if err != nil {
			return missing("a kernel: name one, since Debian's cannot be fetched here (%v)", err)
		}
		name := newestPackage(strings.Fields(string(names)))
		if name == "" {
			return missing("Debian's package of Linux %s, and apt knows none: run apt-get update, or name another kernel", series)
		}
		fmt.Fprintf(progress, "fetching %s into %s\n", name, filepath.Dir(dir))
		download, err := aptGet.command(ctx, "download", "-qq", name)
		if err != nil {
			return err
		}
		download.Dir = dir
		if _, err := output(download); err != nil {
			return missing("the package %s: run apt-get update and try again (%v)", name, err)
		}
		files, err := os.ReadDir(dir)
		if err != nil || len(files) != 1 {
			return errors.Join(fmt.Errorf("apt-get download %s did not leave one file", name), err)
		}
		deb := filepath.Join(dir, files[0].Name())
		return errors.Join(unpack(ctx, deb, dir), os.Remove(deb))
	})
}

// plainPackage matches the ordinary kernels, and not the cloud, real-time or debug ones.
var plainPackage = regexp.MustCompile(`^linux-image-[\d.]+(-\d+|\+deb[\d.+]+|\+bpo)?-amd64$`)

func newestPackage(names []string) string {
	names = slices.DeleteFunc(names, func(name string) bool { return !plainPackage.MatchString(name) })
	if len(names) == 0 {
		return ""
	}
	return slices.MaxFunc(names, func(a, b string) int { return slices.Compare(numbersIn(a), numbersIn(b)) })
}

func numbersIn(name string) (numbers []int) {
	for digits := range strings.FieldsFuncSeq(strings.TrimSuffix(name, "-amd64"), func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		numbers = append(numbers, n)
	}
	return numbers
}

// packagedKernel returns the kernel in a package's file.
func packagedKernel(ctx context.Context, deb string, progress io.Writer) (kernel, error) {
	info, err := os.Stat(deb)
	if err != nil {
		return kernel{}, err
	}
	sum := sha256.Sum256(fmt.Append(nil, deb, info.Size(), info.ModTime().UnixNano()))
	return cachedKernel(ctx, fmt.Sprintf("package-%x", sum[:8]), func(dir string) error {
		fmt.Fprintf(progress, "unpacking %s into %s\n", filepath.Base(deb), filepath.Dir(dir))
		return unpack(ctx, deb, dir)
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

// unpack takes the image and the modules from a package, without installing it.
func unpack(ctx context.Context, deb, dir string) error {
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
	image, err := os.ReadFile(filepath.Join(dir, imageFile))
	if err != nil {
		return fmt.Errorf("%q holds no kernel image: name a linux-image package that is not a metapackage", deb)
	}
	if direct := directImage(ctx, image); direct != nil {
		return os.WriteFile(filepath.Join(dir, directFile), direct, 0o644)
	}
	return nil
}

// usefulModule leaves out the drivers of hardware that the guest lacks, which are most of a package.
var usefulModule = regexp.MustCompile(`/kernel/(arch/|crypto/|lib/|net/|fs/(9p|configfs|netfs|fscache|overlayfs)/|` +
	`drivers/(virtio/|infiniband/(core|sw)/|char/virtio|net/[^/]+$|net/(bonding|vxlan)/))`)

func extract(archive *tar.Reader, dir string) error {
	if err := os.Mkdir(filepath.Join(dir, modulesFile), 0o755); err != nil {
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
