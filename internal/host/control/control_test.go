package control

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

// converse returns the responses to some input, and the requests that reached the handler.
func converse(input string) (output string, handled []Request) {
	var out strings.Builder
	Serve(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(input), &out}, func(r Request, _ *Response) error {
		handled = append(handled, r)
		return nil
	})
	return out.String(), handled
}

const heal = `{"version": 1, "op": "heal"}`

func TestBadRequestsAreExplained(t *testing.T) {
	for request, want := range map[string]string{
		`heal`:                         "a JSON object on one line",
		heal + heal:                    "a JSON object on one line",
		`{"op": "heal"}`:               "speaks version 1",
		`{"version": 2, "verb": {}}`:   "speaks version 1",
		`{"version": 1, "op": "mend"}`: "the ops are address, down",
		`{"version": 1, "op": "kill"}`: `kill needs the field \"target\"`,
		`{"version": 1, "op": "kill", "node": "node2"}`:  "has the fields",
		`{"version": 1, "op": "heal", "nodes": ["a"]}`:   `heal does not take the field \"nodes\"`,
		`{"version": 1, "op": "partition", "nodes": []}`: `needs the field \"nodes\"`,
	} {
		if out, handled := converse(request + "\n" + heal); !strings.Contains(out, want) || len(handled) != 1 {
			t.Errorf("%s gets %s, want %q; then the handler saw %v", request, out, want, handled)
		}
	}
	if out, handled := converse(strings.Repeat("x", maxRequest+1) + "\n" + heal); !strings.Contains(out, "bytes at most") || handled != nil {
		t.Errorf("a long line gets %s", out)
	}
}

func TestLinesAsPeopleSendThem(t *testing.T) {
	if out, handled := converse("\ufeff" + heal + "\r\n\r\n" + heal); out != strings.Repeat(`{"version":1}`+"\n", 2) || len(handled) != 2 {
		t.Errorf("got %s", out)
	}
}

func TestCall(t *testing.T) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		Serve(server, func(r Request, response *Response) error {
			if response.Environment = (&Environment{Preload: r.Program}); r.Op != Exec {
				return errors.New("no")
			}
			return nil
		})
	}()
	if response, err := Call(client, Request{Op: Heal}); err == nil || err.Error() != "no" || response.Environment != nil {
		t.Errorf("a refusal gives %+v, %v", response, err)
	}
	if response, err := Call(client, Request{Op: Exec, Program: "p"}); err != nil || response.Environment.Preload != "p" {
		t.Errorf("exec gives %+v, %v", response, err)
	}
	if _, err := Call(client, Request{Op: Heal}); err == nil || !strings.Contains(err.Error(), "did not answer") {
		t.Errorf("after exec, a request gives %v", err)
	}
}

func FuzzServe(f *testing.F) {
	f.Add(heal + "\n" + `{"version": 1, "op": "fault-add", "rule": "drop", "target": "node1"}`)
	f.Add(`{"version": 1, "op": "partition", "nodes": ["a", ""]}`)
	f.Fuzz(func(t *testing.T, input string) {
		out, handled := converse(input)
		for line := range strings.Lines(out) {
			var response Response
			if err := json.Unmarshal([]byte(line), &response); err != nil || response.Version != Version {
				t.Errorf("the response %q: %v", line, err)
			}
		}
		for _, request := range handled {
			if _, known := fields[request.Op]; !known || request.Version != Version {
				t.Errorf("the handler saw %+v", request)
			}
		}
	})
}
