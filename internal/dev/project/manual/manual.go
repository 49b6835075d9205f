// Package manual reads the README and the pages under docs, for the tests that hold them to the product.
package manual

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Pages returns the text of each page, by its path from the module's root.
func Pages(t testing.TB, root string) map[string]string {
	t.Helper()
	files := os.DirFS(root)
	names, _ := fs.Glob(files, "docs/*/*.md") // the pattern is well formed
	pages := make(map[string]string)
	for _, name := range append(names, "README.md", "docs/architecture.md") {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

// A Block is fenced code.
type Block struct{ Place, Text string }

// Blocks returns the blocks of one language, of which there must be some.
func Blocks(t testing.TB, root, language string) (blocks []Block) {
	t.Helper()
	fence := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
	pages := Pages(t, root)
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		text := pages[name]
		for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
			blocks = append(blocks, Block{fmt.Sprint(name, ":", 1+strings.Count(text[:at[0]], "\n")), text[at[2]:at[3]]})
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("the manual has no block of %s", language)
	}
	return blocks
}
