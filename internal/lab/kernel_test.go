package lab

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestNewestPackages(t *testing.T) {
	for _, c := range []struct{ series, names, want string }{
		{"6.1", "6.1.0-9-amd64 6.1.0-59-amd64 6.1.0-60-cloud-amd64 6.1.0-60-amd64-unsigned 6.12.1-amd64", "image-6.1.0-59-amd64"},
		{"6.12", "6.12.122+deb12-amd64 6.12.99+deb12-amd64 6.12.123+deb12-rt-amd64", "image-6.12.122+deb12-amd64"},
		{"6.12", "6.12.48+deb13-amd64 6.12.48+deb13+1-amd64 6.12.9+bpo-amd64", "image-6.12.48+deb13+1-amd64"},
		{"6.1", "6.1.0-59-amd64-dbg", ""},
		{"7.2", "7.2.13+deb14-amd64 7.3-amd64", "binary-7.2.13+deb14-amd64 modules-7.2.13+deb14-amd64"},
		{"", "amd64 7.2.13+deb14-amd64 7.3-amd64", "binary-7.3-amd64 modules-7.3-amd64"},
		{"7.3", "7.3-rc7-amd64 7.3.1-amd64", "binary-7.3.1-amd64 modules-7.3.1-amd64"},
	} {
		var names []string
		for name := range strings.FieldsSeq(c.names) {
			if names = append(names, "linux-image-"+name); name[0] == '7' {
				names = append(names, "linux-binary-"+name)
			}
		}
		if got := strings.ReplaceAll(strings.Join(newestPackages(names, c.series), " "), "linux-", ""); got != c.want {
			t.Errorf("of %s: %q, want %q", c.names, got, c.want)
		}
	}
}

func TestEitherFileOfASplitKernelFindsBoth(t *testing.T) {
	file := func(dir, part string) string {
		return filepath.Join(dir, "linux-"+part+"-7.2.13+deb14-amd64_7.2.13-1_amd64.deb")
	}
	dir := t.TempDir()
	want := []string{file(dir, "binary"), file(dir, "modules")}
	if got := withSiblings(want[0]); !slices.Equal(got, want[:1]) {
		t.Errorf("alone: %q", got)
	}
	if err := errors.Join(os.WriteFile(want[0], nil, 0o644), os.WriteFile(want[1], nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"binary", "modules", "image"} {
		if got := withSiblings(file(dir, part)); !slices.Equal(got, want) {
			t.Errorf("%s: %q", part, got)
		}
	}
}

func bzImage(version string) []byte {
	image := make([]byte, maxSetupSize)
	copy(image[headerMagicAt:], "HdrS")
	binary.LittleEndian.PutUint16(image[versionAt:], 0x1000)
	copy(image[0x1200:], version)
	return image
}

func TestNamedKernels(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the paths are Linux's")
	}
	root, err := realPath(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"boot/vmlinuz":                     bzImage("6.99.0-rc1+ (someone@somewhere) #1"),
		"lib/modules/6.99.0-rc1+/other.ko": nil,
		"linux/arch/x86/boot/bzImage":      bzImage("6.98.0 #2"),
		"alone":                            bzImage("6.97.0 #3"),
		"nameless":                         bzImage("\x1b[2J"),
		"text":                             []byte("no kernel"),
	} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ name, release, modules, err string }{
		{name: "boot/vmlinuz", release: "6.99.0-rc1+", modules: "/lib/modules/6.99.0-rc1+"},
		{name: "linux/arch/x86/boot/bzImage", release: "6.98.0", modules: "/linux"},
		{name: "alone", release: "6.97.0"},
		{name: "nameless", err: "does not state its version"},
		{name: "text", err: "not an x86 kernel image"},
		{name: "boot", err: "not an x86 kernel image"},
		{name: "absent", err: "neither a series"},
	} {
		k, err := findKernel(t.Context(), filepath.Join(root, c.name), io.Discard)
		if k.release != c.release || strings.TrimPrefix(k.modules, root) != c.modules ||
			(err != nil) != (c.err != "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%+v: got %+v, %v", c, k, err)
		}
	}
	_, err = gatherModules(t.Context(), kernel{modules: filepath.Join(root, "lib")}, nil)
	if err == nil || !strings.Contains(err.Error(), "CONFIG_RDMA_RXE") {
		t.Errorf("a kernel without rxe: %v", err)
	}
}

func TestExtractKeepsWhatTheGuestCanUse(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range []string{
		"./boot/vmlinuz-6.1.0",
		"./boot/config-6.1.0",
		"./usr/lib/modules/6.1.0/modules.builtin",
		"./usr/lib/modules/6.1.0/kernel/drivers/infiniband/sw/rxe/rdma_rxe.ko.xz",
		"./usr/lib/modules/6.1.0/kernel/drivers/gpu/drm/drm.ko.xz",
		"./usr/lib/modules/6.1.0/kernel/net/../../../../../../../climber.ko",
	} {
		if err := w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeReg}); err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	if err := errors.Join(w.Close(), extract(tar.NewReader(&archive), dir)); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	got, _ := filepath.Glob(filepath.Join(modulesFile, "*"))
	for i := range got {
		got[i] = filepath.Base(got[i])
	}
	if want := []string{"climber.ko", builtinFile, "rdma_rxe.ko.xz"}; !slices.Equal(got, want) || !exists(imageFile) {
		t.Errorf("modules %q, want %q; image: %v", got, want, exists(imageFile))
	}
}

func TestCacheEntryAppearsWholeOrNotAtAll(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the cache's lock needs Linux")
	}
	t.Setenv("SOFTRDMA_LAB_CACHE", t.TempDir())
	broken := errors.New("the download broke off")
	fills := 0
	for _, want := range []error{broken, nil, nil} {
		k, err := cachedKernel(t.Context(), "6.99", func(dir string) error {
			fills++
			return errors.Join(os.WriteFile(filepath.Join(dir, imageFile), bzImage("6.99.1"), 0o644), want)
		})
		if !errors.Is(err, want) || want == nil && k.release != "6.99.1" {
			t.Fatalf("got %+v, %v; want the error %v", k, err, want)
		}
	}
	if fills != 2 {
		t.Errorf("filled %d times, want 2", fills)
	}
}

func TestMissingPackagesAreNamedTogether(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("the lab needs Linux on x86-64")
	}
	t.Setenv("PATH", "")
	err := Prepare(t.Context(), Config{})
	if _, ok := errors.AsType[*MissingError](err); !ok || !strings.Contains(err.Error(), "apt-get install qemu-system-x86 busybox-static") {
		t.Errorf("with nothing on PATH: %v", err)
	}
}
