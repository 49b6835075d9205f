package saved

import (
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

type sample struct {
	Name string `json:"name"`
	MTU  int    `json:"mtu"`
}

const clean = "{\n\"name\": \"Zoë\",\n\"mtu\": 1024\n}\n"

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, mark).NewEncoder().String(clean)
	return text
}

func TestEveryWayToSaveGivesTheSameValue(t *testing.T) {
	for name, file := range map[string]string{
		"clean": clean, "UTF-8 with a mark": "\ufeff" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		var got sample
		if err := JSON(strings.NewReader(file), 1<<10, KnownFields, &got); err != nil || got != (sample{"Zoë", 1024}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	for want, file := range map[string]string{
		"the file is empty":                         "\ufeff \n",
		"ends in the middle":                        clean[:20],
		"line 4: invalid character '}'":             strings.Replace(clean, "1024", "1024,", 1),
		`line 3: "mtu" must hold a whole number`:    strings.Replace(clean, "1024", `"1024"`, 1),
		"line 1: the file must hold an object":      "[]",
		`unknown field "mut"`:                       strings.Replace(clean, "mtu", "mut", 1),
		"line 5: more follows":                      clean + clean,
		"UTF-16 with no byte-order mark":            utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"the file is longer than the limit of 1 Ki": clean + strings.Repeat(" ", 1<<10),
	} {
		if err := JSON(strings.NewReader(file), 1<<10, KnownFields, new(sample)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := DecodeJSON([]byte(`{"later": 1}`), AnyFields, new(sample)); err != nil {
		t.Errorf("AnyFields: %v", err)
	}
}

func FuzzJSON(f *testing.F) {
	f.Add(clean)
	f.Add(utf16(unicode.BigEndian, unicode.UseBOM))
	f.Fuzz(func(t *testing.T, file string) {
		var got sample
		if err := JSON(strings.NewReader(file), 1<<10, KnownFields, &got); err == nil && !utf8.ValidString(got.Name) {
			t.Errorf("the name %q is not UTF-8", got.Name)
		}
	})
}
