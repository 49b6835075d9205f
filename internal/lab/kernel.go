package lab

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// DefaultKernel is the series of Debian's kernels that the lab boots unless told otherwise.
const DefaultKernel = "6.12"

// A kernel is ready to boot.
type kernel struct {
	release string
	image   string // the file for QEMU
	modules string // a folder that holds the modules at any depth, or "" if there is none
}

// findKernel resolves a [Config.Kernel].
func findKernel(ctx context.Context, name string, progress io.Writer) (kernel, error) {
	if seriesPattern.MatchString(name) || suitePattern.MatchString(name) && !exists(name) {
		return debianKernel(ctx, name, progress)
	}
	path, err := realPath(name)
	if err != nil {
		return kernel{}, fmt.Errorf("kernel %q is neither a series such as %s, a suite such as sid, nor a file: %w", name, DefaultKernel, err)
	}
	if strings.HasSuffix(path, ".deb") {
		return packagedKernel(ctx, path, progress)
	}
	return installedKernel(path)
}

// installedKernel finds the modules of an image that lies in a build tree, or in the boot folder of
// this or another root.
func installedKernel(image string) (kernel, error) {
	release, err := imageRelease(image)
	if err != nil {
		return kernel{}, err
	}
	k := kernel{release: release, image: image}
	if tree, ok := strings.CutSuffix(image, "/arch/x86/boot/bzImage"); ok {
		k.modules = tree
		return k, nil
	}
	root := filepath.Dir(filepath.Dir(image))
	for _, dir := range []string{root + "/lib/modules", root + "/usr/lib/modules", "/lib/modules"} {
		if path, err := realPath(filepath.Join(dir, release)); err == nil {
			k.modules = path
			break
		}
	}
	return k, nil
}

// Offsets in a bzImage, from the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	versionAt       = 0x20e // points to the version's text, less one sector
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	sectorSize      = 512
	maxSetupSize    = 1<<16 + 2*sectorSize // covers whatever versionAt can point to
)

// imageRelease reads what "uname -r" will print from a bzImage.
func imageRelease(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	setup := make([]byte, maxSetupSize)
	if _, err := io.ReadFull(f, setup); err != nil || string(setup[headerMagicAt:][:4]) != "HdrS" {
		return "", fmt.Errorf("%q is not an x86 kernel image: name a vmlinuz or bzImage file", path)
	}
	version := setup[int(binary.LittleEndian.Uint16(setup[versionAt:]))+sectorSize:]
	release := releasePattern.Find(version)
	if release == nil {
		return "", fmt.Errorf("the kernel image %q does not state its version", path)
	}
	return string(release), nil
}

var releasePattern = regexp.MustCompile(`^\d[\w.+~-]{0,63}`)

// directImage returns the ELF file within a bzImage if QEMU can boot that, and otherwise nil.
// It spares the emulated CPU the seconds that decompression takes.
func directImage(ctx context.Context, bzImage []byte) []byte {
	if len(bzImage) < maxSetupSize {
		return nil
	}
	start := (int64(bzImage[setupSectorsAt])+1)*sectorSize + int64(binary.LittleEndian.Uint32(bzImage[payloadOffsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(bzImage[payloadLengthAt:])) - 4 // the unpacked size follows
	if end < start || end > int64(len(bzImage)) {
		return nil
	}
	image, err := decompress(ctx, bzImage[start:end])
	if err != nil || !hasPVHEntry(image) {
		return nil
	}
	return image
}

// hasPVHEntry looks for the note XEN_ELFNOTE_PHYS32_ENTRY, by which QEMU enters an ELF kernel.
func hasPVHEntry(image []byte) bool {
	f, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return false
	}
	for _, p := range f.Progs {
		if p.Type != elf.PT_NOTE {
			continue
		}
		notes, err := io.ReadAll(p.Open())
		if err == nil && bytes.Contains(notes, []byte("\x12\x00\x00\x00Xen\x00")) {
			return true
		}
	}
	return false
}
