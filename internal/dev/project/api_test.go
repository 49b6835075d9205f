package project

import (
	"go/doc"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/project/listing"
)

func TestListingOfTheGoAPI(t *testing.T) {
	names := publicPackages(t)
	s := newSource(t, names)
	var lines []string
	for _, name := range names {
		api := listAPI(s.load(name))
		lines = append(lines, api.lines...)
		for _, leak := range api.leaks {
			t.Errorf("%s, which is unexported, internal or a dependency's", leak)
		}
	}
	listing.Check(t, "listing/go.txt", lines)
}

func TestPublicPackagesTeach(t *testing.T) {
	s := &source{t: t, files: token.NewFileSet()}
	for _, name := range publicPackages(t) {
		code, tests := s.parse(name)
		p, err := doc.NewFromFiles(s.files, code, module+name)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(p.Doc, "Package "+p.Name+" ") {
			t.Errorf("%s has no doc comment that starts with \"Package %s\"", name, p.Name)
		}
		if len(doc.Examples(tests...)) == 0 {
			t.Errorf("%s has no Example", name)
		}
	}
}

func (s *source) listText(name, declarations string) *apiLister {
	file, err := parser.ParseFile(s.files, "", "package p; "+declarations, 0)
	if err != nil {
		s.t.Fatal(err)
	}
	return listAPI(s.check(name, file))
}

func TestOnlyIncompatibleChangesLoseALine(t *testing.T) {
	s := &source{t: t, files: token.NewFileSet()}
	check := func(incompatible bool, changes ...string) {
		for _, change := range changes {
			before, after, _ := strings.Cut(change, "=>")
			if lost := listing.Missing(s.listText("p", before).lines, s.listText("p", after).lines); (len(lost) > 0) != incompatible {
				t.Errorf("%s: loses %q", change, lost)
			}
		}
	}
	check(true,
		"func F() => func f()",
		"func F(int) => func F(int64)",
		"func F(int) => func F(int, ...int)",
		"func F([]int) => func F(...int)",
		"func F() => func F() error",
		"func F(chan int) => func F(<-chan int)",
		"func F[T any](T) {} => func F[T comparable](T) {}",
		"func F[T ~int](T) {} => func F[T int](T) {}",
		"const (A = iota; B) => const (A = iota; C; B)",
		"const A = 1 => const A int = 1",
		"const A = 1 => var A = 1",
		"var V [4]byte => var V [8]byte",
		"var V map[int]int => var V map[int]*int",
		"type T uint8 => type T uint16",
		"type T int => type T = int",
		"type T struct{ A, B int } => type T struct{ A int }",
		"type T struct{ A int } => type T struct{ A uint }",
		"type T struct{ A int } => type T struct{ A int; b []int }",
		"type T struct{ a int }; func (T) M() => type T struct{ a []int }; func (T) M()",
		"type T struct{ A int } => type T struct{ u }; type u struct{ A int }",
		"type T struct{ *u }; type u struct{ A int } => type T struct{ *u }; type u struct{}",
		"type T struct{ u }; type u int; func (u) M() => type T struct{ u }; type u int",
		"type T int; func (T) M() => type T int; func (*T) M()",
		"type T int; func (*T) M() => type T int; func (*T) M(int)",
		"type I interface{ M() } => type I interface{ M(); N() }",
		"type I interface{ M() } => type I interface{ M(); sealed() }",
		"type I interface{ M() } => type I interface{ M() error }",
		"type I interface{ j }; type j interface{ M() } => type I interface{ j }; type j interface{ M(); N() }",
		"type I interface{ int | uint } => type I interface{ int }",
	)
	check(false,
		"func F(a int) (n int) => func F(b int) int; func G()",
		"func F([]byte) => func F([]uint8)",
		"const (A = iota; B) => const (A = 0; B = 1; C = 2)",
		"type T struct{ A, B int } => type T struct{ C, B, A, d int }; func (T) M()",
		"type T struct{ a []int } => type T struct{}",
		"type T struct{ a int }; func (*T) M() => type T struct{ a []int }; func (*T) M()",
		"type I interface{ M(); N() } => type I interface{ N(); M() }",
	)
}

func TestForeignTypesAreNoticed(t *testing.T) {
	s := newSource(t, []string{"internal/engine/fault", "wire/capture"})
	const internal, gopacket = `import "` + module + `internal/engine/fault"; `, `import "github.com/google/gopacket"; `
	for _, declarations := range []string{
		internal + "func F(func() []*fault.Rule)",
		internal + "type T = fault.Rule",
		internal + "type t = fault.Rule; var V map[int]t",
		internal + "type T struct{ hidden }; type hidden struct{ R fault.Rule }",
		internal + "type G[T any] int; var V G[fault.Rule]",
		gopacket + "type I interface{ M() gopacket.Packet }",
		"type hidden int; func F() hidden",
	} {
		if len(s.listText("p", declarations).leaks) == 0 {
			t.Errorf("nothing is noticed in: %s", declarations)
		}
	}
	allowed := slices.Concat(
		s.listText("p", internal+"type T struct{ rule fault.Rule }").leaks,
		s.listText("wire/capture", gopacket+"var V gopacket.Packet").leaks,
	)
	if len(allowed) > 0 {
		t.Errorf("wrongly noticed: %q", allowed)
	}
}
