package project

import (
	"context"
	"go/ast"
	"go/parser"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/dev/project/manual"
	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// fragmentSetting gives a fragment of Go the names that its page takes for granted.
const fragmentSetting = `package fragment
import (
	"context"; "fmt"; "net/netip"; "testing"; "time"
	"github.com/google/gopacket"; "github.com/google/gopacket/layers"
	"` + module + `conformance"; "` + module + `emu"; "` + module + `tap"; "` + module + `verbs"; "` + module + `verbs/cm"
	"` + module + `wire"; "` + module + `wire/capture"; "` + module + `wire/udp"
	"` + module + `internal/lab"; "` + module + `internal/dev/labtest"
)
var (
	ctx context.Context; t *testing.T; link wire.Link; dev *verbs.Device; conn *cm.Conn; pd *verbs.PD; cq *verbs.CQ
	remote verbs.Remote; buf, data, frame []byte
)
`

func TestTheManualsGoCompiles(t *testing.T) {
	s := newSource(t, append(publicPackages(t), "internal/dev/labtest")) // that one also brings package testing
	for _, block := range manual.Blocks(t, moduleRoot, "go") {
		t.Run(block.Place, func(t *testing.T) {
			if strings.HasPrefix(block.Text, "package ") {
				file := filepath.Join(t.TempDir(), "manual_test.go")
				if err := os.WriteFile(file, []byte(block.Text), 0o600); err != nil {
					t.Fatal(err)
				}
				goTool(t, "test", "-timeout", "2m", file)
				return
			}
			file, err := parser.ParseFile(s.files, block.Place, fragmentSetting+block.Text, 0)
			if err != nil {
				file, err = parser.ParseFile(s.files, block.Place, fragmentSetting+"func _() {\n"+block.Text+"}", 0)
			}
			if err != nil {
				t.Fatal(err)
			}
			// Soft errors are unused names and repeated declarations, which a fragment may have.
			config := types.Config{Importer: s.compiled, Error: func(err error) {
				if e, ok := err.(types.Error); !ok || !e.Soft { //nolint:errorlint // the checker does not wrap
					t.Error(err)
				}
			}}
			_, _ = config.Check("fragment", s.files, []*ast.File{file}, nil)
		})
	}
}

// A console block is a transcript: its commands must succeed and print its other lines, but for the numbers in them
// and for what follows " ...".
func TestTheManualsTranscriptsAreTrue(t *testing.T) {
	testenv.Long(t)
	testenv.Programs(t, "bash", "cc", "ibv_rc_pingpong")
	testenv.File(t, "/usr/include/infiniband/verbs.h", "libibverbs-dev")
	if !testenv.InNamespace(t) {
		return
	}
	bin := t.TempDir()
	if err := os.Symlink(testenv.Binary(t), filepath.Join(bin, "softrdma")); err != nil {
		t.Fatal(err)
	}
	// A loaded machine needs longer than the manual's pause for a server to start.
	const preamble = `sleep() { until grep -q ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do command sleep 0.05; done; }` + "\n"
	figures := regexp.MustCompile(`0x[\da-f]+|[\d.,]*\d( ?(µs|ms|s)\b)?( \d+)*`)
	for _, block := range manual.Blocks(t, moduleRoot, "console") {
		script, shown := preamble, []string(nil)
		for line := range strings.Lines(block.Text) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				script += command
			} else {
				shown = append(shown, strings.TrimSuffix(line, "...\n"))
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		cmd := exec.CommandContext(ctx, "bash", "-e", "-c", script)
		cmd.Dir, cmd.WaitDelay = t.TempDir(), 5*time.Second
		if err := os.CopyFS(filepath.Join(cmd.Dir, "examples"), os.DirFS(filepath.Join(moduleRoot, "examples"))); err != nil {
			t.Fatal(err)
		}
		cmd.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"))
		out, err := cmd.CombinedOutput()
		if cancel(); err != nil {
			t.Errorf("%s: %v\n%s", block.Place, err, out)
		}
		for _, line := range shown {
			if !strings.Contains(figures.ReplaceAllString(string(out), "#"), figures.ReplaceAllString(line, "#")) {
				t.Errorf("%s shows %q, but the output is\n%s", block.Place, line, out)
			}
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#: ]*)(?:#([^)]+))?\)`)
	source := regexp.MustCompile("`((?:cmd|conformance|emu|examples|internal|roce|tap|verbs|wire)/[\\w/]+(?:\\.go)?)`")
	pages := manual.Pages(t, moduleRoot)
	for name, text := range pages {
		if name != "README.md" && !strings.Contains(pages["README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, m := range source.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(moduleRoot, m[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			target := name
			if m[1] != "" {
				target = filepath.ToSlash(filepath.Join(filepath.Dir(name), m[1]))
			}
			if _, err := os.Stat(filepath.Join(moduleRoot, target)); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if m[2] != "" && !slices.Contains(anchors(pages[target]), m[2]) {
				t.Errorf("%s: %s has no heading #%s", name, target, m[2])
			}
		}
	}
}

func anchors(page string) (names []string) {
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		name := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}
