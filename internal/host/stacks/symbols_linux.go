package stacks

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ianlancetaylor/demangle"

	"github.com/softrdma/softrdma/internal/base/diag"
)

// A symbolizer reads each module's symbols once.
type symbolizer struct {
	mu      sync.Mutex
	modules map[string]*module
	frames  map[diag.Frame][]diag.Frame
}

// A module is what an executable or a library says of its code. Any part may be missing.
type module struct {
	segments  []elf.ProgHeader
	functions []elf.Symbol // by address
	debug     *dwarf.Data
}

func (s *symbolizer) symbolize(f diag.Frame) (frames []diag.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.modules == nil {
		s.modules, s.frames = map[string]*module{}, map[diag.Frame][]diag.Frame{}
	}
	if known := s.frames[f]; known != nil {
		return known
	}
	defer func() {
		if recover() != nil { // debug/elf and debug/dwarf are not hardened against damaged files
			frames = []diag.Frame{f}
		}
		s.frames[f] = frames
	}()
	if s.modules[f.Module] == nil {
		s.modules[f.Module] = load(f.Module)
	}
	return s.modules[f.Module].describe(f)
}

func load(path string) *module {
	m := new(module)
	file, err := elf.Open(path)
	if err != nil {
		return m
	}
	defer file.Close()
	for _, p := range file.Progs {
		if p.Type == elf.PT_LOAD {
			m.segments = append(m.segments, p.ProgHeader)
		}
	}
	m.read(file)
	if apart, err := elf.Open(debugPath(file)); err == nil {
		defer apart.Close()
		m.read(apart)
	}
	slices.SortStableFunc(m.functions, func(a, b elf.Symbol) int { return cmp.Compare(a.Value, b.Value) })
	return m
}

// debugPath returns where a distribution's debug package puts a file's symbols.
func debugPath(file *elf.File) string {
	const header = 16
	if section := file.Section(".note.gnu.build-id"); section != nil {
		if note, err := section.Data(); err == nil && len(note) > header {
			return fmt.Sprintf("/usr/lib/debug/.build-id/%x/%x.debug", note[header:header+1], note[header+1:])
		}
	}
	return ""
}

func (m *module) read(file *elf.File) {
	all, _ := file.Symbols() // a stripped file has none
	exported, _ := file.DynamicSymbols()
	for _, symbol := range append(all, exported...) {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && symbol.Size > 0 {
			m.functions = append(m.functions, symbol)
		}
	}
	if debug, err := file.DWARF(); err == nil {
		m.debug = debug
	}
}

// describe returns the frames at one address, the innermost inlined function first.
func (m *module) describe(f diag.Frame) []diag.Frame {
	i := slices.IndexFunc(m.segments, func(p elf.ProgHeader) bool { return f.Offset-p.Off < p.Filesz })
	if i < 0 {
		return []diag.Frame{f}
	}
	pc := f.Offset - m.segments[i].Off + m.segments[i].Vaddr
	after, _ := slices.BinarySearchFunc(m.functions, pc+1, func(s elf.Symbol, pc uint64) int { return cmp.Compare(s.Value, pc) })
	if after > 0 && pc-m.functions[after-1].Value < m.functions[after-1].Size {
		name, _, _ := strings.Cut(m.functions[after-1].Name, "@") // without its version
		f.Function = demangle.Filter(name, demangle.NoClones)
	}
	frames := []diag.Frame{f}
	if m.debug == nil {
		return frames
	}
	entries := m.debug.Reader()
	unit, err := entries.SeekPC(pc)
	if err != nil {
		return frames
	}
	lines, err := m.debug.LineReader(unit)
	if err != nil || lines == nil {
		return frames
	}
	file, line := findLine(lines, pc)
	for _, call := range m.inlinedAt(entries, pc) {
		outer := &frames[len(frames)-1]
		if index, ok := call.Val(dwarf.AttrCallFile).(int64); ok && int(index) < len(lines.Files()) && lines.Files()[index] != nil {
			number, _ := call.Val(dwarf.AttrCallLine).(int64)
			outer.File, outer.Line = lines.Files()[index].Name, int(number)
		}
		frames = append(frames, diag.Frame{Function: m.nameOf(call), Module: f.Module, Offset: f.Offset})
	}
	slices.Reverse(frames)
	frames[0].File, frames[0].Line = file, line
	folder, _ := unit.Val(dwarf.AttrCompDir).(string)
	for i, frame := range frames {
		if frame.File != "" && !filepath.IsAbs(frame.File) && filepath.IsAbs(folder) {
			frames[i].File = filepath.Join(folder, frame.File)
		}
	}
	return frames
}

// findLine reads a whole line table, because a unit's sequences come in any order.
func findLine(lines *dwarf.LineReader, pc uint64) (file string, line int) {
	before, next := dwarf.LineEntry{EndSequence: true}, dwarf.LineEntry{}
	for ; lines.Next(&next) == nil; before = next {
		if !before.EndSequence && before.Address <= pc && pc < next.Address && before.File != nil {
			file, line = before.File.Name, before.Line
		}
	}
	return file, line
}

// inlinedAt returns the inlined calls of the current unit that hold an address, the outermost first.
func (m *module) inlinedAt(entries *dwarf.Reader, pc uint64) (calls []*dwarf.Entry) {
	for {
		e, err := entries.Next()
		if err != nil || e == nil || e.Tag == dwarf.TagCompileUnit {
			return calls
		}
		if e.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := m.debug.Ranges(e) // what cannot be read holds no address
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= pc && pc < r[1] }) {
			calls = append(calls, e)
		} else {
			entries.SkipChildren()
		}
	}
}

// nameOf follows an inlined call to the declaration of its function.
func (m *module) nameOf(e *dwarf.Entry) string {
	for range 4 {
		if name, ok := e.Val(dwarf.AttrLinkageName).(string); ok {
			return demangle.Filter(name)
		}
		if name, ok := e.Val(dwarf.AttrName).(string); ok {
			return name
		}
		origin, ok := e.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			origin, ok = e.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		entries := m.debug.Reader()
		entries.Seek(origin)
		if e, _ = entries.Next(); !ok || e == nil {
			break
		}
	}
	return ""
}
