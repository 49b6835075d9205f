package project

import (
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const moduleRoot = "../../.."

// A source reads the module's packages. It opens their files itself, because go test repeats a
// cached result unless a file that the test has opened changes.
type source struct {
	t        *testing.T
	files    *token.FileSet
	compiled types.Importer
}

// newSource can check the named packages, which it compiles.
func newSource(t *testing.T, names []string) *source {
	args := []string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, name := range names {
		args = append(args, module+name)
	}
	exports := map[string]string{}
	for _, line := range goTool(t, args...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	files := token.NewFileSet()
	return &source{t, files, importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
}

// publicPackages returns the packages that another module can import, by their paths in this one.
func publicPackages(t *testing.T) (names []string) {
	err := fs.WalkDir(os.DirFS(moduleRoot), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || name == "." {
			return err
		}
		if base := entry.Name(); name == "examples" || base == "internal" || base == "testdata" || base[0] == '.' || base[0] == '_' {
			return fs.SkipDir
		}
		if p, _ := build.ImportDir(filepath.Join(moduleRoot, name), 0); len(p.GoFiles) > 0 && !p.IsCommand() {
			names = append(names, name)
		}
		return nil
	})
	if err != nil || !slices.Contains(names, "verbs") {
		t.Fatalf("found the packages %v: %v", names, err)
	}
	return names
}

// parse returns a package's files, and apart from them its tests.
func (s *source) parse(name string) (code, tests []*ast.File) {
	dir := filepath.Join(moduleRoot, name)
	p, err := build.ImportDir(dir, 0)
	if err != nil {
		s.t.Fatal(err)
	}
	parse := func(names []string) (files []*ast.File) {
		for _, name := range names {
			file, err := parser.ParseFile(s.files, filepath.Join(dir, name), nil, parser.ParseComments)
			if err != nil {
				s.t.Fatal(err)
			}
			files = append(files, file)
		}
		return files
	}
	return parse(p.GoFiles), parse(slices.Concat(p.TestGoFiles, p.XTestGoFiles))
}

func (s *source) load(name string) *types.Package {
	code, _ := s.parse(name)
	return s.check(name, code...)
}

func (s *source) check(name string, files ...*ast.File) *types.Package {
	config := types.Config{Importer: s.compiled, IgnoreFuncBodies: true}
	p, err := config.Check(module+name, s.files, files, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	return p
}
