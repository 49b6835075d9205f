package project

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"go/types"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/dev/project/listing"
	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/status"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
	"github.com/softrdma/softrdma/internal/tool/bench"
	"github.com/softrdma/softrdma/internal/tool/sim"
	"github.com/softrdma/softrdma/internal/tool/sim/model"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/verbs"
)

// formats holds all the JSON that users see, by the command and flag that write or read it.
var formats = map[string]reflect.Type{
	"agent call":                    reflect.TypeFor[protocol.Call](),
	"agent info":                    reflect.TypeFor[protocol.Info](),
	"agent reply":                   reflect.TypeFor[protocol.Reply](),
	"analyze --json":                reflect.TypeFor[analyze.Report](),
	"analyze --packets":             reflect.TypeFor[render.JSONPacket](),
	"control request":               reflect.TypeFor[control.Request](),
	"control response":              reflect.TypeFor[control.Response](),
	"run --report":                  reflect.TypeFor[diag.Report](),
	"bench --json":                  reflect.TypeFor[bench.Report](),
	"conform --json":                reflect.TypeFor[conformance.Report](),
	"conform --known .deviations[]": reflect.TypeFor[conformance.Deviation](),
	"sim --scenario":                reflect.TypeFor[sim.Scenario](),
	"stat --json":                   reflect.TypeFor[status.Report](),
}

// unlisted matches the control protocol's status, which is as in stat --json, and what only softrdma exec may use.
var unlisted = regexp.MustCompile(`^control (response \.status\.|response \.environment|request \.program|request \.op may be "exec")`)

func TestListingOfJSON(t *testing.T) {
	var packages, lines []string
	for _, format := range formats {
		packages = append(packages, strings.TrimPrefix(format.PkgPath(), module))
	}
	l := jsonLister{source: newSource(t, packages)}
	for name, format := range formats {
		lines = append(lines, l.list(name+" ", format)...)
	}
	lines = slices.DeleteFunc(lines, unlisted.MatchString)
	listing.Check(t, "listing/json.txt", slices.Concat(lines, l.otherNames()))

	flags, err := os.ReadFile("listing/flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, report := range regexp.MustCompile(`\w+ --json\b`).FindAllString(string(flags), -1) {
		if !slices.Contains(lines, report+" .format integer") {
			t.Errorf("%s is not among the formats, or has no version called \"format\"", report)
		}
	}
}

// otherNames lists the keys and values that scripts and saved files hold, but no field's type shows.
func (l jsonLister) otherNames() []string {
	lines := l.choices("sim --scenario .steps[].do", reflect.TypeFor[model.Op]())
	for counter := range new(roce.Counters).All() {
		member := map[bool]string{false: "counters", true: "drops"}[counter.IsDrop()]
		lines = append(lines, fmt.Sprintf("stat --json .devices[].%s may have %q", member, counter))
	}
	for _, c := range conformance.Cases() {
		lines = append(lines, fmt.Sprintf("conform --json .cases[].name may be %q", c.Name))
	}
	for _, name := range bench.Names() {
		lines = append(lines, fmt.Sprintf("bench --json .rows[].name may be %q", name))
	}
	return lines
}

// A jsonLister gives each value a line, with its path as jq writes it.
type jsonLister struct{ source *source }

func (l jsonLister) list(path string, t reflect.Type) []string {
	if t.Kind() == reflect.Pointer {
		return l.list(path, t.Elem())
	}
	kind, lines := "", []string(nil)
	switch value := reflect.New(t); {
	case t == reflect.TypeFor[protocol.Attr]():
		kind, lines = "object", l.names(path+" may have ", protocol.Attr{Mask: ^verbs.AttrMask(0)}, `("\w+"):`)
	case t == reflect.TypeFor[protocol.Access]():
		kind, lines = "array", l.names(path+"[] may be ", ^protocol.Access(0), `("[^"]+")`)
	case value.Type().Implements(reflect.TypeFor[json.Marshaler]()):
		kind = l.marshalledKind(value.Interface().(json.Marshaler))
	case value.Type().Implements(reflect.TypeFor[encoding.TextMarshaler]()), t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		kind, lines = "string", vocabulary(path, value)
	case t.Kind() == reflect.Struct:
		kind, lines = "object", l.fields(path, t)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		kind, lines = "array", l.list(path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		kind, lines = "object", l.list(path+"[]", t.Elem())
	case t.Kind() == reflect.String:
		kind, lines = "string", l.choices(path, t)
	case t.Kind() == reflect.Bool:
		kind = "boolean"
	case value.Elem().CanInt(), value.Elem().CanUint():
		kind = "integer"
	case value.Elem().CanFloat():
		kind = "number"
	default:
		l.source.t.Fatalf("%s is a %v, which has no fixed form in JSON", path, t)
	}
	return append(lines, strings.TrimSpace(path)+" "+kind)
}

func (l jsonLister) marshalledKind(m json.Marshaler) string {
	text, err := m.MarshalJSON()
	if err == nil && text[0] == '"' {
		return "string"
	}
	if err != nil || json.Unmarshal(text, new(float64)) != nil {
		l.source.t.Fatalf("a %T writes %s, whose fields cannot be listed (%v)", m, text, err)
	}
	return "number"
}

// names lists what a pattern finds in the JSON of a value that has every member.
func (l jsonLister) names(prefix string, full json.Marshaler, pattern string) (lines []string) {
	text, err := full.MarshalJSON()
	if err != nil {
		l.source.t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		lines = append(lines, prefix+match[1])
	}
	return lines
}

// vocabulary lists the names of a code of the agent protocol, given a pointer to such a code.
func vocabulary(path string, code reflect.Value) (lines []string) {
	if t := code.Elem().Type(); t.Kind() != reflect.Uint8 || t.PkgPath() != module+"conformance/protocol" {
		return nil
	}
	for n := range uint64(256) {
		code.Elem().SetUint(n)
		if name, err := code.Interface().(encoding.TextMarshaler).MarshalText(); err == nil {
			lines = append(lines, fmt.Sprintf("%s may be %q", path, name))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// fields also promises that a field is always there, where that is so.
func (l jsonLister) fields(path string, t reflect.Type) (lines []string) {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		switch {
		case field.Anonymous && name == "" && field.Type.Kind() == reflect.Struct:
			lines = append(lines, l.fields(path, field.Type)...)
		case field.IsExported() && tag != "-":
			path, t := path+"."+cmp.Or(name, field.Name), field.Type
			if strings.Contains(options, "string") {
				t = reflect.TypeFor[string]()
			}
			lines = append(lines, l.list(path, t)...)
			if !strings.Contains(options, "omit") {
				lines = append(lines, path+" is always there"+map[bool]string{true: ", or null"}[t.Kind() == reflect.Pointer])
			}
		}
	}
	return lines
}

// choices lists the constants of a string type, which scripts compare with.
func (l jsonLister) choices(path string, t reflect.Type) (lines []string) {
	name, ours := strings.CutPrefix(t.PkgPath(), module)
	if !ours {
		return nil
	}
	scope := l.source.load(name).Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && c.Type().String() == t.PkgPath()+"."+t.Name() {
			lines = append(lines, fmt.Sprintf("%s may be %s", path, c.Val().ExactString()))
		}
	}
	return lines
}

func TestJSONIsListedAsItIsWritten(t *testing.T) {
	type inner struct {
		Up bool `json:"up,omitempty"`
	}
	type report struct {
		inner
		Peers  []netip.Addr               `json:"peers,omitzero"`
		Times  map[string]analyze.Seconds `json:"times,omitzero"`
		QP     *uint32
		Ratio  float64 `json:"ratio,string"`
		Hidden int     `json:"-"`
	}
	got := jsonLister{&source{t: t}}.list("x ", reflect.TypeFor[report]())
	want := []string{
		"x .up boolean", "x .peers[] string", "x .peers array", "x .times[] number", "x .times object",
		"x .QP integer", "x .QP is always there, or null", "x .ratio string", "x .ratio is always there", "x object",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
