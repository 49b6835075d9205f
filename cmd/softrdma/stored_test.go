package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/host/status"
	"github.com/softrdma/softrdma/internal/tool/bench"
	"github.com/softrdma/softrdma/internal/tool/sim"
)

// eachRelease runs a test on every folder of files that a release wrote. Those files never change.
func eachRelease(t *testing.T, test func(t *testing.T, file func(name string) string)) {
	folders, _ := filepath.Glob("testdata/release-*") // the pattern is well formed
	if len(folders) == 0 {
		t.Fatal("testdata holds no release")
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			test(t, func(name string) string { return filepath.Join(folder, name) })
		})
	}
}

func TestAStoredCaptureGivesItsStoredReport(t *testing.T) {
	eachRelease(t, func(t *testing.T, file func(string) string) {
		now := invoke(t, "analyze", "--json", file("capture.pcapng"))
		now.want(t, 0)
		wantAllOf(t, file("analyze.json"), []byte(now.stdout))
	})
}

func TestStoredJSONOpensWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, file func(string) string) {
		reopen[bench.Report](t, file("bench.json"))
		reopen[conformance.Report](t, file("conform.json"))
		reopen[status.Report](t, file("stat.json"))
		reopen[sim.Scenario](t, file("scenario.json"))
		reopen[struct {
			Format     int                     `json:"format"`
			Deviations []conformance.Deviation `json:"deviations"`
		}](t, file("known.json"))
		if _, err := os.Stat(file("findings.json")); err == nil { // the first release had no --report
			reopen[diag.Report](t, file("findings.json"))
		}
	})
}

func TestCommandsTakeStoredFiles(t *testing.T) {
	eachRelease(t, func(t *testing.T, file func(string) string) {
		invoke(t, "sim", "--scenario", file("scenario.json")).want(t, 0, "passed")
		invoke(t, "conform", "--target", "self", "--run", "^responder/gap/", "--known", file("known.json"), "--baseline", file("conform.json")).
			want(t, 0, " 0 failed")
	})
}

// reopen reads a file into today's type, and checks that writing it again loses nothing.
func reopen[T any](t *testing.T, path string) {
	t.Helper()
	again, err := json.Marshal(decode[T](t, readFile(t, path)))
	if err != nil {
		t.Fatal(err)
	}
	wantAllOf(t, path, again)
}

// wantAllOf checks that every value of a stored file is also in now, which may have more fields.
func wantAllOf(t *testing.T, path string, now []byte) {
	t.Helper()
	var compare func(at string, stored, now any)
	compare = func(at string, stored, now any) {
		switch stored := stored.(type) {
		case map[string]any:
			now, _ := now.(map[string]any)
			for name, value := range stored {
				compare(at+"."+name, value, now[name])
			}
		case []any:
			if now, _ := now.([]any); len(now) != len(stored) {
				t.Errorf("%s had %d items, and has %d", at, len(stored), len(now))
			} else {
				for i, value := range stored {
					compare(fmt.Sprintf("%s[%d]", at, i), value, now[i])
				}
			}
		default:
			if stored != now {
				t.Errorf("%s was %v, and is %v", at, stored, now)
			}
		}
	}
	compare(path+" ", decode[any](t, readFile(t, path)), decode[any](t, now))
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}
