package project

import (
	"fmt"
	"go/types"
	"iter"
	"slices"
	"strings"
)

// An apiLister writes a package's API as lines that stay true under every compatible change.
// So it leaves out the names of parameters and the order of fields, and it names all the methods of
// an interface in one line, since one more would break the types that users have written.
type apiLister struct {
	pkg   *types.Package
	lines []string
	leaks []string // types in the API that users cannot name, or that are not ours to promise

	subject string // the declaration being listed
}

// tunable lists the constants whose values this implementation chose, and not the protocol.
var tunable = []string{
	"roce.MaxGroupQPs", "roce.MaxGroups", "roce.MaxInline", "roce.MaxKeys", "roce.MaxQPs",
	"roce.MaxQueueDepth", "roce.MaxReadDepth", "roce.MaxSpans", "wire.PacketCost",
	"conformance.MaxTimeScale", "conformance/protocol.Version",
}

func listAPI(pkg *types.Package) *apiLister {
	l := &apiLister{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if l.subject = name; !object.Exported() {
			continue
		}
		switch o := object.(type) {
		case *types.Const:
			if slices.Contains(tunable, shortPath(pkg)+"."+name) {
				l.add("const %s", l.spell(o.Type()))
			} else {
				l.add("const %s = %s", l.spell(o.Type()), o.Val().ExactString())
			}
		case *types.Var:
			l.add("var %s", l.spell(o.Type()))
		case *types.Func:
			l.add("%s", l.spell(o.Type()))
		case *types.TypeName:
			l.listType(o)
		}
	}
	return l
}

func (l *apiLister) add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf("%s.%s ", shortPath(l.pkg), l.subject)+fmt.Sprintf(format, args...))
}

func shortPath(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module) }

func (l *apiLister) listType(o *types.TypeName) {
	if alias, ok := o.Type().(*types.Alias); ok {
		l.add("type%s = %s", l.parameters(alias.TypeParams()), l.spell(alias.Rhs()))
		return
	}
	t := o.Type().(*types.Named)
	head := "type" + l.parameters(t.TypeParams())
	switch u := t.Underlying().(type) {
	case *types.Struct:
		if l.add("%s struct", head); types.Comparable(t) && !isHandle(t, u) {
			l.add("is comparable")
		}
		l.listFields(t, u, map[*types.Struct]bool{})
	case *types.Interface:
		var names []string
		for method := range u.Methods() {
			names = append(names, method.Name())
		}
		l.add("%s interface{%s}", head, strings.Join(append(names, l.terms(u)...), ", "))
	default:
		l.add("%s %s", head, l.spell(u))
	}
	l.listMethods(t, "pointer-method", types.NewPointer(t))
	l.listMethods(t, "method", t)
}

// isHandle reports whether users can do nothing with a struct but through a pointer.
func isHandle(t *types.Named, s *types.Struct) bool {
	return types.NewMethodSet(t).Len() == 0 && types.NewMethodSet(types.NewPointer(t)).Len() > 0 &&
		!slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool { return f.Exported() || f.Embedded() && !isDoor(f) })
}

// isDoor reports whether a field is an inside.Door, which shows users nothing.
func isDoor(f *types.Var) bool {
	named, ok := types.Unalias(f.Type()).(*types.Named)
	return ok && named.Obj().Pkg() != nil && shortPath(named.Obj().Pkg()) == "internal/base/inside"
}

// listFields lists the fields of s that can be selected on t, promoted ones too.
func (l *apiLister) listFields(t *types.Named, s *types.Struct, seen map[*types.Struct]bool) {
	seen[s] = true
	for field := range s.Fields() {
		if found, index, _ := types.LookupFieldOrMethod(t, true, l.pkg, field.Name()); found == field && field.Exported() {
			kind := "field"
			if len(index) > 1 {
				kind = "promoted-field" // which a composite literal cannot set
			}
			l.subject = t.Obj().Name() + "." + field.Name()
			l.add("%s %s", kind, l.spell(field.Type()))
		}
		inner := field.Type()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem()
		}
		if inner, ok := inner.Underlying().(*types.Struct); ok && field.Embedded() && !seen[inner] {
			l.listFields(t, inner, seen)
		}
	}
}

// listMethods lists a method once, by the weakest receiver that has it.
func (l *apiLister) listMethods(t *types.Named, kind string, receiver types.Type) {
	for selection := range types.NewMethodSet(receiver).Methods() {
		method := selection.Obj()
		if method.Exported() && (receiver == t || types.NewMethodSet(t).Lookup(nil, method.Name()) == nil) {
			l.subject = t.Obj().Name() + "." + method.Name()
			l.add("%s%s", kind, strings.TrimPrefix(l.spell(method.Type()), "func"))
		}
	}
}

// spell writes a type, and notes those in it that do not belong in an API.
func (l *apiLister) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Alias:
		if t.Obj().Pkg() == nil {
			return t.Obj().Name()
		}
		return l.spell(t.Rhs())
	case *types.Named:
		return l.name(t.Obj()) + enclose("[", l.spellAll(t.TypeArgs().Types()), "]")
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", l.spell(t.Key()), l.spell(t.Elem()))
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.spell(t.Elem())
	case *types.Signature:
		return l.signature(t)
	case *types.Struct:
		var fields []string
		for field := range t.Fields() {
			fields = append(fields, field.Name()+" "+l.spell(field.Type()))
		}
		return "struct{" + strings.Join(fields, "; ") + "}"
	case *types.Interface:
		parts := l.terms(t)
		for method := range t.Methods() {
			parts = append(parts, method.Name()+" "+l.spell(method.Type()))
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			terms = append(terms, map[bool]string{true: "~"}[term.Tilde()]+l.spell(term.Type()))
		}
		return strings.Join(terms, " | ")
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // so that byte and uint8 are one
	}
	return t.String()
}

func (l *apiLister) signature(s *types.Signature) string {
	params, results := l.tuple(s.Params()), l.tuple(s.Results())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := "func" + l.parameters(s.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	if len(results) == 1 {
		return text + " " + results[0]
	}
	return text + enclose(" (", results, ")")
}

func (l *apiLister) tuple(t *types.Tuple) (spelt []string) {
	for v := range t.Variables() {
		spelt = append(spelt, l.spell(v.Type()))
	}
	return spelt
}

func (l *apiLister) parameters(list *types.TypeParamList) string {
	var spelt []string
	for p := range list.TypeParams() {
		spelt = append(spelt, p.Obj().Name()+" "+l.spell(p.Constraint()))
	}
	return enclose("[", spelt, "]")
}

// terms returns what a constraint demands beside methods.
func (l *apiLister) terms(t *types.Interface) []string {
	if t.IsMethodSet() {
		return nil
	}
	return l.spellAll(t.EmbeddedTypes())
}

func (l *apiLister) spellAll(list iter.Seq[types.Type]) (spelt []string) {
	for t := range list {
		spelt = append(spelt, l.spell(t))
	}
	return spelt
}

func enclose(open string, list []string, end string) string {
	if len(list) == 0 {
		return ""
	}
	return open + strings.Join(list, ", ") + end
}

func (l *apiLister) name(o *types.TypeName) string {
	if o.Pkg() == nil {
		return o.Name()
	}
	path, name := o.Pkg().Path(), shortPath(o.Pkg())+"."+o.Name()
	elements := strings.Split(path, "/")
	dependency := strings.Contains(elements[0], ".") && !strings.HasPrefix(path, module)
	if shortPath(l.pkg) == "wire/capture" && strings.HasPrefix(path, "github.com/google/gopacket") {
		dependency = false // layers for gopacket are what that package is for
	}
	if dependency || !o.Exported() || slices.Contains(elements, "internal") {
		l.leaks = append(l.leaks, fmt.Sprintf("%s.%s mentions %s", shortPath(l.pkg), l.subject, name))
	}
	if o.Pkg() == l.pkg {
		return o.Name()
	}
	return name
}
