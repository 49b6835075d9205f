package project

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/project/manual"
)

const module = "github.com/softrdma/softrdma/"

// goTool runs the go command in the module's root and returns the lines that it prints.
func goTool(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = "../../.."
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// A layer is a folder with all that lies beneath it. Its packages may import each other, base, and what it lists.
type layer struct {
	folder    string
	mayImport string // folders, each with all beneath it unless it ends in a dot
}

const (
	engine  = "internal/engine roce wire."
	public  = "conformance emu roce tap verbs wire"
	product = public + " internal/agent internal/backend internal/engine internal/host internal/lab internal/link internal/tool"
)

// A package belongs to the first layer that holds it. docs/architecture.md has the same table.
var layers = []layer{
	{"internal/base", ""},
	{"wire/udp", "wire. internal/link"},
	{"wire/capture", "wire."},
	{"wire", ""},
	{"roce", "wire."},
	{"internal/link", "wire."},
	{"tap", "wire. internal/link"},
	{"internal/engine", "internal/link/icrc roce wire."},
	{"emu", "internal/engine wire."},
	{"internal/backend", engine},
	{"verbs", "internal/backend " + engine},
	{"internal/host", "internal/link " + engine},
	{"conformance/protocol", "verbs wire."},
	{"internal/agent", "conformance/protocol verbs wire."}, // not roce, which the cases are there to judge
	{"conformance", "conformance/protocol internal/agent emu verbs wire"},
	{"internal/lab", ""},
	{"internal/tool", product},
	{"cmd", product},
	{"examples", public},
	{"internal/dev", product},
}

func within(name, folder string) bool {
	if only, ok := strings.CutSuffix(folder, "."); ok {
		return name == only
	}
	return name == folder || strings.HasPrefix(name, folder+"/")
}

func layerOf(name string) (found layer) {
	if i := slices.IndexFunc(layers, func(l layer) bool { return within(name, l.folder) }); i >= 0 {
		found = layers[i]
	}
	return found
}

func (l layer) allows(imported string) bool {
	return layerOf(imported) == l || within(imported, "internal/base") && l.folder != "examples" ||
		slices.ContainsFunc(strings.Fields(l.mayImport), func(folder string) bool { return within(imported, folder) })
}

func TestImportsPointOneWay(t *testing.T) {
	empty := slices.Clone(layers)
	for _, line := range goTool(t, "list", "-tags", "ibverbs", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		l := layerOf(name)
		if l.folder == "" {
			t.Errorf("%s is in no layer: move it, or add its layer here and in docs/architecture.md", name)
		}
		empty = slices.DeleteFunc(empty, func(other layer) bool { return other == l })
		for _, path := range fields[1:] {
			if imported, ours := strings.CutPrefix(path, module); ours && !l.allows(imported) {
				t.Errorf("%s imports %s, and the layer %s may import only %q", name, imported, l.folder, l.mayImport)
			}
		}
	}
	if len(empty) > 0 {
		t.Errorf("these layers have no package: %v", empty)
	}
}

// Folders deeper than internal/LAYER/NAME belong to their parent, whose doc comment introduces them.
func TestTheArchitectureShowsEveryFolder(t *testing.T) {
	page := manual.Pages(t, moduleRoot)["docs/architecture.md"]
	for _, path := range goTool(t, "list", "./...") {
		name := strings.TrimPrefix(path, module)
		if strings.Count(name, "/") <= 2 && !strings.HasPrefix(name, "examples/") && !strings.Contains(page, "`"+name+"`") {
			t.Errorf("docs/architecture.md does not show `%s`", name)
		}
	}
}

func TestTheGoAPIBringsNoDependencies(t *testing.T) {
	for _, path := range goTool(t, "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./verbs", "./emu") {
		if !strings.HasPrefix(path, module) {
			t.Errorf("a program that imports only verbs and emu gets %s", path)
		}
	}
}

func TestTheTransportIsPure(t *testing.T) {
	for _, path := range goTool(t, "list", "-f", `{{join .Imports "\n"}}`, "./roce", "./internal/engine/cm") {
		if slices.Contains([]string{"os", "net", "sync", "sync/atomic", "context", "crypto/rand"}, path) {
			t.Errorf("roce or internal/engine/cm imports %s", path)
		}
	}
}
