package stacks

import (
	"fmt"
	"path/filepath"
	"sort"
	"strconv"
	"strings"
	"sync"

	"github.com/softrdma/softrdma/internal/base/diag"
)

// maxStacks bounds a table. Later stacks are unknown.
const maxStacks = 1 << 18

// A Table gives numbers to call stacks. One stack has one number in every process that runs the same
// files. The zero value is empty, and the methods are safe for concurrent use.
type Table struct {
	mu      sync.RWMutex
	numbers map[string]uint32
	stacks  []*diag.Stack // by number less 1
	symbols symbolizer
}

// Get returns the stack with a number, or nil.
func (t *Table) Get(number uint32) *diag.Stack {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if number-1 >= uint32(len(t.stacks)) {
		return nil
	}
	return t.stacks[number-1]
}

// Add returns the number of a stack, given the text of its process's /proc/PID/maps.
func (t *Table) Add(returns []uint64, maps string) uint32 {
	code := parseCode(maps)
	var frames []diag.Frame
	for _, addr := range returns {
		frames = append(frames, code.locate(addr-1)) // within the call instruction
	}
	frames = fromEntry(frames)
	key := fmt.Sprint(frames)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.numbers == nil {
		t.numbers = map[string]uint32{}
	}
	if t.numbers[key] == 0 && len(t.stacks) < maxStacks {
		t.stacks = append(t.stacks, &diag.Stack{Frames: frames, Symbolize: t.symbols.symbolize})
		t.numbers[key] = uint32(len(t.stacks))
	}
	return t.numbers[key]
}

// fromEntry drops what lies beneath the RDMA call that the program made.
func fromEntry(frames []diag.Frame) []diag.Frame {
	libraries, sanitizers := []string{"libibverbs.", "librdmacm."}, []string{"libasan.", "libtsan."}
	beneath := 0
	for i, f := range frames {
		// A sanitizer's own frames also lie at the far end, where it starts a thread.
		if InModule(f, "libsoftrdma.", "librxe-") || InModule(f, libraries...) || i == beneath && InModule(f, sanitizers...) {
			beneath = i + 1
		}
	}
	if beneath > 0 && InModule(frames[beneath-1], libraries...) {
		beneath--
	}
	return frames[beneath:]
}

// InModule reports whether the file name of a frame's module starts with one of some prefixes.
func InModule(f diag.Frame, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(filepath.Base(f.Module), prefix) {
			return true
		}
	}
	return false
}

// A Mapping is one line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset uint64
	Permissions, Path  string
}

// ParseMapping reads one line. It gives an empty range for one that it does not understand.
func ParseMapping(line string) (m Mapping) {
	fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
	if len(fields) < 5 {
		return m
	}
	start, end, _ := strings.Cut(fields[0], "-")
	m.Start, _ = strconv.ParseUint(start, 16, 64)
	m.End, _ = strconv.ParseUint(end, 16, 64)
	m.Offset, _ = strconv.ParseUint(fields[2], 16, 64)
	if m.Permissions = fields[1]; len(fields) == 6 {
		m.Path = strings.TrimLeft(fields[5], " ")
	}
	return m
}

// code holds a process's executable mappings, in order.
type code []Mapping

func parseCode(maps string) (c code) {
	for line := range strings.Lines(maps) {
		if m := ParseMapping(line); strings.Contains(m.Permissions, "x") {
			c = append(c, m)
		}
	}
	return c
}

func (c code) locate(addr uint64) diag.Frame {
	i := sort.Search(len(c), func(i int) bool { return c[i].End > addr })
	if i == len(c) || addr < c[i].Start || c[i].Path == "" {
		return diag.Frame{Offset: addr}
	}
	return diag.Frame{Module: c[i].Path, Offset: addr - c[i].Start + c[i].Offset}
}
