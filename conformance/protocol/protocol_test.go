package protocol_test

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
)

// A call is one line of JSON, with names for its values and strings for its 64-bit numbers.
func Example() {
	line, _ := json.Marshal(protocol.Call{Verb: protocol.VerbPostSend, Object: 2, Work: &protocol.Work{
		ID: 1, Op: protocol.Op(verbs.OpRead), Remote: &protocol.Remote{Addr: 1<<63 + 1, Key: 7},
	}})
	fmt.Println(string(line))
	// Output: {"call":"post-send","object":2,"work":{"id":1,"op":"read","remote":{"address":"0x8000000000000001","key":7}}}
}

func page(t testing.TB) string {
	text, err := os.ReadFile("../../docs/reference/agent-protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// members lists the names in a type's JSON.
func members(t reflect.Type) (names []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return members(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				names = append(append(names, name), members(field.Type)...)
			}
		}
	}
	return names
}

func TestThePageHasEveryName(t *testing.T) {
	names := members(reflect.TypeFor[struct {
		C protocol.Call  `json:"call"`
		R protocol.Reply `json:"error"`
		I protocol.Info  `json:"info"`
	}]())
	for _, a := range protocol.Abilities() {
		names = append(names, string(a))
	}
	values := []json.Marshaler{protocol.Attr{Mask: ^verbs.AttrMask(0)}, ^protocol.Access(0)}
	for _, value := range values {
		text, _ := value.MarshalJSON()
		for _, m := range regexp.MustCompile(`"([a-z_-]+)"`).FindAllSubmatch(text, -1) {
			names = append(names, string(m[1]))
		}
	}
	for n := range 256 {
		op, _ := protocol.Op(n).MarshalText()
		status, _ := protocol.Status(n).MarshalText()
		event, _ := protocol.EventKind(n).MarshalText()
		names = append(names, string(op), string(status), string(event))
	}
	text := page(t)
	for _, name := range names {
		if name != "" && !strings.Contains(text, "`"+name+"`") {
			t.Errorf("docs/reference/agent-protocol.md lacks `%s`", name)
		}
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"remote": {"address": 4096}}`:           "address",
		`{"remote": {"address": "-1"}}`:           "no 64-bit number",
		`{"completions": [{"status": "ok"}]}`:     "use one of bad-response",
		`{"attr": {"state": "RTS"}}`:              "the attribute state",
		`{"attr": {"access": ["remote-writes"]}}`: "no access right",
		`{"time_ns": "0x8000000000000000"}`:       "too long a time",
		`{"data": "abc"}`:                         "hex",
	} {
		if err := json.Unmarshal([]byte(line), new(protocol.Reply)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

// settles requires a message that can be read to be written, and then to read as the same message.
func settles[T any](t *testing.T, line []byte) bool {
	var first, second T
	if json.Unmarshal(line, &first) != nil {
		return false
	}
	written, err := json.Marshal(&first)
	if err == nil {
		err = json.Unmarshal(written, &second)
	}
	if again, _ := json.Marshal(&second); err != nil || string(again) != string(written) {
		t.Errorf("%s became %s and then %s: %v", line, written, again, err)
	}
	return true
}

var transcriptLine = regexp.MustCompile(`(?m)^(suite|agent): (.*)$`)

func TestThePagesTranscriptIsValid(t *testing.T) {
	lines := transcriptLine.FindAllStringSubmatch(page(t), -1)
	for _, m := range lines {
		welcome := settles[struct{ Info protocol.Info }](t, []byte(m[2]))
		if !welcome || !settles[protocol.Call](t, []byte(m[2])) || !settles[protocol.Reply](t, []byte(m[2])) {
			t.Errorf("cannot read %s", m[0])
		}
	}
	if len(lines) < 10 {
		t.Errorf("found %d lines", len(lines))
	}
}

func FuzzMessages(f *testing.F) {
	for _, m := range transcriptLine.FindAllStringSubmatch(page(f), -1) {
		f.Add([]byte(m[2]))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		settles[protocol.Call](t, line)
		settles[protocol.Reply](t, line)
		settles[struct{ Info protocol.Info }](t, line)
	})
}
