package render

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"strconv"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/wire"
)

//go:embed page
var files embed.FS

// scripts are joined into one, in this order.
var scripts = []string{"data.js", "charts.js", "ladder.js", "tables.js", "overview.js", "main.js"}

// pageData is what the page's script works from.
type pageData struct {
	Report   *analyze.Report        `json:"report"`
	Traces   []pageTrace            `json:"traces"`
	Opcodes  [256]pageOpcode        `json:"opcodes"`
	Answers  [256]string            `json:"answers"` // by syndrome
	CMKinds  [256]string            `json:"cmKinds"`
	Marks    []pageMark             `json:"marks"`
	Worst    []int                  `json:"worst"`    // the connections, as the summary orders them
	Episodes [][][2]analyze.Seconds `json:"episodes"` // of each pausing port
}

type pageOpcode struct {
	Name      string `json:"name"`
	Request   bool   `json:"request,omitempty"`
	Response  bool   `json:"response,omitempty"`
	Datagram  bool   `json:"datagram,omitempty"`
	HasAnswer bool   `json:"hasAnswer,omitempty"`
}

type pageMark struct {
	Words string `json:"words"`
	Shape string `json:"shape"` // the name of its look in charts.js
}

type pageTrace struct {
	Connection int         `json:"connection"`
	FromB      bool        `json:"fromB"`
	From       string      `json:"from"`
	To         string      `json:"to"`
	Packets    int64       `json:"packets"`
	Columns    pageColumns `json:"columns"`
}

// HTML writes one page that needs no other file. The report must have traces.
func HTML(out io.Writer, name string, r *analyze.Report) error {
	data, err := packData(r)
	if err != nil {
		return err
	}
	var script []byte
	for _, file := range scripts {
		script = append(script, mustRead(file)...)
	}
	digest := sha256.Sum256(script)
	return template.Must(template.ParseFS(files, "page/page.html")).Execute(out, struct {
		Name, Verdict, Inventory, ScriptHash string
		Healthy                              bool
		Damage                               *analyze.Damage
		Style                                template.CSS
		Script                               template.HTML
		Data                                 template.HTMLAttr
	}{
		Name: analyze.Printable(name), Verdict: Verdict(r), Inventory: Inventory(r), Healthy: r.Faults() == 0,
		Damage: r.Capture.Damage, ScriptHash: base64.StdEncoding.EncodeToString(digest[:]),
		Style: template.CSS(mustRead("page.css")), Script: template.HTML("<script>" + string(script) + "</script>"),
		Data: template.HTMLAttr(`data-gzip="` + data + `"`),
	})
}

func mustRead(name string) []byte {
	b, err := files.ReadFile("page/" + name)
	if err != nil {
		panic(err)
	}
	// A browser hashes a script with its line ends made Unix's.
	return bytes.ReplaceAll(b, []byte("\r\n"), []byte("\n"))
}

// packData gives JSON under gzip and base64, in which no text from a capture can be markup.
func packData(r *analyze.Report) (string, error) {
	data := pageData{Report: r, Traces: []pageTrace{}}
	for i := range 256 {
		op := wire.Opcode(i)
		datagram := op.Transport() == wire.UD
		data.Opcodes[i] = pageOpcode{op.String(), op.Has(wire.IsRequest) && !datagram, op.Has(wire.IsResponse), datagram, op.Has(wire.HasAETH)}
		if s := wire.Syndrome(i); !s.IsAck() {
			data.Answers[i] = s.String()
		}
		if kind := wire.CMKind(i); kind.Known() {
			data.CMKinds[i] = kind.String()
		}
	}
	for mark := range analyze.NumMarks {
		data.Marks = append(data.Marks, pageMark{mark.String(), shapeOf(mark)})
	}
	for _, c := range worstFirst(r) {
		data.Worst = append(data.Worst, c.ID)
	}
	for _, p := range r.Pauses {
		data.Episodes = append(data.Episodes, p.Episodes)
	}
	for _, t := range r.Traces {
		data.Traces = append(data.Traces, pageTrace{t.Connection, t.FromB, t.From, t.To, t.Packets, t.Points})
	}
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if err := json.NewEncoder(zip).Encode(data); err != nil {
		return "", err
	}
	err := zip.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

func shapeOf(mark analyze.Mark) string {
	switch mark {
	case analyze.Resent, analyze.Duplicate, analyze.Late:
		return "resent"
	case analyze.Timeout:
		return "timeout"
	case analyze.Nak, analyze.Retry:
		return "nak"
	case analyze.NotReady, analyze.Congested:
		return "wait"
	case analyze.AfterGap:
		return "gap"
	case analyze.Dropped, analyze.Stopped, analyze.Damaged:
		return "lost"
	case analyze.Reused, analyze.Fatal, analyze.Rejected, analyze.Failed:
		return "fatal"
	}
	return ""
}

// pageColumns gives points in JSON as an array for each field, in which each number is the step from the one before.
type pageColumns []analyze.Point

var columns = []struct {
	name  string
	field func(*analyze.Point) int64
}{
	{"frame", func(p *analyze.Point) int64 { return p.Frame }},
	{"time", func(p *analyze.Point) int64 { return int64(p.Time) }},
	{"pos", func(p *analyze.Point) int64 { return p.Position }},
	{"bytes", func(p *analyze.Point) int64 { return p.Bytes }},
	{"payload", func(p *analyze.Point) int64 { return int64(p.Payload) }},
	{"op", func(p *analyze.Point) int64 { return int64(p.Opcode) }},
	{"detail", func(p *analyze.Point) int64 { return int64(p.Detail) }},
	{"mark", func(p *analyze.Point) int64 { return int64(p.Mark) }},
}

// MarshalJSON needs at least one point, which every trace has.
func (points pageColumns) MarshalJSON() ([]byte, error) {
	b := []byte{'{'}
	for _, column := range columns {
		b = append(strconv.AppendQuote(b, column.name), ":["...)
		var before int64
		for i := range points {
			value := column.field(&points[i])
			b, before = append(strconv.AppendInt(b, value-before, 10), ','), value
		}
		b = append(b[:len(b)-1], "],"...)
	}
	return append(b[:len(b)-1], '}'), nil
}
