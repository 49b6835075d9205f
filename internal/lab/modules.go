package lab

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// baseModules give the guest its devices, its files and RDMA. Any of them may be built in.
var baseModules = []string{
	"virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p",
	"crc32_generic", "rdma_rxe", "rdma_ucm",
}

// builtinFile lists the modules that are part of the image.
const builtinFile = "modules.builtin"

var moduleFile = regexp.MustCompile(`^([\w-]+)\.ko(\.xz|\.zst|\.gz)?$`)

// moduleName returns the name of the module that a file holds, or "".
func moduleName(file string) string {
	match := moduleFile.FindStringSubmatch(filepath.Base(file))
	if match == nil {
		return ""
	}
	return canonical(match[1])
}

func canonical(module string) string { return strings.ReplaceAll(module, "-", "_") }

type module struct {
	name string
	data []byte // not compressed
}

// A moduleSet gathers modules in an order in which they can be loaded.
type moduleSet struct {
	files   map[string]string // by name
	present map[string]bool   // built in, or gathered already
	ordered []module
}

// gatherModules returns the base modules, the extra ones and all that they depend on.
func gatherModules(ctx context.Context, k kernel, extra []string) ([]module, error) {
	if k.modules == "" {
		return nil, nil // everything is built in, or the boot will say what is not
	}
	set := moduleSet{files: map[string]string{}, present: map[string]bool{}}
	err := filepath.WalkDir(k.modules, func(path string, _ fs.DirEntry, err error) error {
		if name := moduleName(path); name != "" {
			set.files[name] = path
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	builtin, _ := os.ReadFile(filepath.Join(k.modules, builtinFile))
	for file := range strings.FieldsSeq(string(builtin)) {
		set.present[moduleName(file)] = true
	}
	if set.files["rdma_rxe"] == "" && !set.present["rdma_rxe"] {
		return nil, &BootError{fmt.Errorf("kernel %s has no rdma_rxe in %s: it needs CONFIG_RDMA_RXE", k.release, k.modules)}
	}
	var names []string
	for _, name := range baseModules {
		if set.files[name] != "" { // kernels differ in which of these exist
			names = append(names, name)
		}
	}
	for _, name := range append(names, extra...) {
		if err := set.add(ctx, canonical(name)); err != nil {
			return nil, fmt.Errorf("kernel %s: %w", k.release, err)
		}
	}
	return set.ordered, nil
}

func (s *moduleSet) add(ctx context.Context, name string) error {
	if s.present[name] {
		return nil
	}
	s.present[name] = true
	if s.files[name] == "" {
		return fmt.Errorf("the lab has no module %q", name)
	}
	data, err := os.ReadFile(s.files[name])
	if err != nil {
		return err
	}
	if data, err = decompress(ctx, data); err != nil {
		return err
	}
	needs, err := dependencies(data)
	if err != nil {
		return fmt.Errorf("%s: %w", s.files[name], err)
	}
	for _, need := range needs {
		if err := s.add(ctx, canonical(need)); err != nil {
			return err
		}
	}
	s.ordered = append(s.ordered, module{name, data})
	return nil
}

// dependencies reads the modules whose symbols a module uses.
func dependencies(data []byte) ([]string, error) {
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, nil
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, nil
}
