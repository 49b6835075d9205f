package control

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/internal/base/saved"
)

// fields says which fields each operation needs, and which others it allows.
var fields = map[Op]struct{ needs, allows string }{
	FaultAdd: {"rule", "target"}, FaultRemove: {"rule", "target"}, FaultClear: {"", "target"}, FaultList: {"", "target"},
	Partition: {needs: "nodes"}, Heal: {}, Kill: {needs: "target"}, Start: {needs: "target"},
	Down: {needs: "target"}, Up: {needs: "target"}, Unplug: {needs: "target"}, Plug: {needs: "target"},
	Address: {needs: "target"}, Status: {}, Exec: {"program", "target"},
}

// Serve answers requests until the client leaves or an [Exec] succeeds. The handler sees only requests
// that are well formed, and fills in the response.
func Serve(conn io.ReadWriter, handle func(Request, *Response) error) {
	lines, responses := bufio.NewScanner(conn), json.NewEncoder(conn)
	lines.Buffer(nil, maxRequest)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		response := Response{Version: Version}
		request, err := parse(lines.Bytes())
		if err == nil {
			err = handle(request, &response)
		}
		if err != nil {
			response = Response{Version: Version, Error: err.Error()}
		}
		if responses.Encode(response) != nil || err == nil && request.Op == Exec {
			return
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		_ = responses.Encode(Response{Version: Version, Error: fmt.Sprintf("a request may have %d bytes at most", maxRequest)}) // the last word
	}
}

func parse(line []byte) (r Request, err error) {
	// A request of another version may have any other fields, so the version is judged first.
	var head struct{ Version int }
	if line, err = saved.Text(bytes.NewReader(line), maxRequest); err == nil {
		err = saved.DecodeJSON(line, saved.AnyFields, &head)
	}
	if err != nil {
		return r, fmt.Errorf(`a request is a JSON object on one line, such as {"version": 1, "op": "heal"}: %w`, err)
	}
	if head.Version != Version {
		return r, fmt.Errorf(`this softrdma speaks version %d of the protocol: send "version": %[1]d, or use its own 'softrdma ctl'`, Version)
	}
	if err := saved.DecodeJSON(line, saved.KnownFields, &r); err != nil {
		return r, fmt.Errorf("a request has the fields version, op, target, rule and nodes: %w", err)
	}
	return r, r.check()
}

func (r *Request) check() error {
	takes, known := fields[r.Op]
	if !known {
		var ops []string
		for _, op := range slices.Sorted(maps.Keys(fields)) {
			ops = append(ops, string(op))
		}
		return fmt.Errorf("there is no op %q: the ops are %s", r.Op, strings.Join(ops, ", "))
	}
	for _, field := range []struct {
		name  string
		given bool
	}{{"target", r.Target != ""}, {"rule", r.Rule != ""}, {"nodes", len(r.Nodes) > 0}, {"program", r.Program != ""}} {
		switch {
		case !field.given && field.name == takes.needs:
			return fmt.Errorf("%s needs the field %q", r.Op, field.name)
		case field.given && field.name != takes.needs && field.name != takes.allows:
			return fmt.Errorf("%s does not take the field %q", r.Op, field.name)
		}
	}
	return nil
}
