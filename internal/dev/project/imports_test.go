package project

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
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

// helpers import nothing of ours but wire, and any package may use them.
var helpers = []string{"internal/base/ring", "internal/link/poll", "internal/link/linkerr", "internal/base/printable"}

var mayImport = map[string][]string{
	"wire":                    nil,
	"wire/udp":                {"wire"},
	"wire/capture":            {"wire"},
	"tap":                     {"wire"},
	"roce":                    {"wire"},
	"internal/engine/cm":      {"wire"},
	"internal/engine/fault":   {"wire"},
	"internal/base/ring":      nil,
	"internal/link/poll":      nil,
	"internal/base/printable": nil,
	"internal/link/linkerr":   {"wire"},
	"internal/engine/nic":     {"roce", "internal/engine/cm", "internal/engine/fault", "wire"},
	"emu":                     {"internal/engine/fault", "wire"},
	"internal/backend":        {"internal/engine/nic", "internal/engine/cm", "internal/engine/fault", "roce", "wire"},
	"verbs":                   {"internal/backend", "roce", "wire"},
}

func TestImportsPointOneWay(t *testing.T) {
	seen := 0
	for _, line := range goTool(t, "list", "-tags", "ibverbs", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		allowed, ruled := mayImport[name]
		if ruled {
			seen++
		}
		for _, path := range fields[1:] {
			imported, ours := strings.CutPrefix(path, module)
			switch {
			case !ours || slices.Contains(helpers, imported):
			case ruled && !slices.Contains(allowed, imported):
				t.Errorf("%s imports %s", name, imported)
			case (strings.HasPrefix(name, "conformance") || name == "internal/agent") && imported == "roce":
				t.Errorf("%s imports the transport that it is there to judge", name)
			case strings.HasPrefix(name, "examples/") && strings.HasPrefix(imported, "internal/"):
				t.Errorf("%s imports %s, which its readers cannot", name, imported)
			}
		}
	}
	if seen != len(mayImport) {
		t.Errorf("only %d of the %d packages with a rule exist", seen, len(mayImport))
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
