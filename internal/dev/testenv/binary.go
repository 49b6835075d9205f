package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

var binaries = struct {
	sync.Mutex
	byTags map[string]string
}{byTags: map[string]string{}}

// Binary returns the path of cmd/softrdma built with the given tags. It builds once for each test
// binary. Any user may run the result, and the lab's guest sees it at the same path.
func Binary(t testing.TB, tags ...string) string {
	t.Helper()
	Programs(t, "go")
	list := strings.Join(tags, ",")
	binaries.Lock()
	defer binaries.Unlock()
	if binaries.byTags[list] == "" {
		path, err := build(list)
		if err != nil {
			t.Fatalf("building softrdma: %v", err)
		}
		binaries.byTags[list] = path
	}
	return binaries.byTags[list]
}

// startDir lies within the module, wherever tests move to later.
var startDir, _ = os.Getwd()

// raceFlag gives the program the race detector if the test has it.
func raceFlag() string {
	info, _ := debug.ReadBuildInfo()
	return fmt.Sprint("-race=", info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// build keeps one path for each checkout and set of tags, so that the go command finds the program
// up to date and all the packages of a test run share one link step.
func build(tags string) (string, error) {
	module, err := moduleRoot()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(nil, module, " ", tags, " ", os.Getenv("CGO_ENABLED"), raceFlag()))
	dir := filepath.Join(publicTemp(), fmt.Sprintf("softrdma-test-%s-%x", outerUID(), sum[:6]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := checkOwner(dir); err != nil {
		return "", err
	}
	unlock, err := lockFile(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer unlock()

	path := filepath.Join(dir, "softrdma")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", raceFlag(), "-tags", tags, "-o", path, "./cmd/softrdma")
	cmd.Dir = module
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	return path, os.Chmod(path, 0o755)
}

func moduleRoot() (string, error) {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod at or above %s", startDir)
}

// uidVariable carries the user's own ID into a user namespace, where everyone is root.
const uidVariable = "SOFTRDMA_TEST_UID"

func outerUID() string {
	if uid := os.Getenv(uidVariable); uid != "" {
		return uid
	}
	return fmt.Sprint(os.Geteuid())
}
