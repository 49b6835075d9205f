package project

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Text for people gives a QP number as Wireshark does, so that a search finds it in every output and in a capture.
func TestQPNumbersArePrintedOneWay(t *testing.T) {
	otherForm := regexp.MustCompile(`\b(QPN? |qp=)%#?[dx]|Sprint\("QP ",`)
	root := os.DirFS(moduleRoot)
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(root, name)
		if found := otherForm.Find(text); found != nil {
			t.Errorf("%s has %q: print a QP number with %%#06x", name, found)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
