package capture

import (
	"bufio"
	"io"
)

// A Rewriter writes the records of other captures as one pcapng file, with
// their frames unchanged and with comments added.
type Rewriter struct {
	out        *bufio.Writer
	interfaces map[origin]uint32
	block      []byte
}

// An origin is what needs an interface of its own in the new file.
type origin struct {
	name     string
	index    int
	linkType uint16
}

// NewRewriter returns a Rewriter to out, which names the application as
// the file's writer. A failed write shows in [Rewriter.Flush].
func NewRewriter(out io.Writer, application string) *Rewriter {
	w := &Rewriter{out: bufio.NewWriterSize(out, flushAt), interfaces: map[origin]uint32{}}
	_, _ = w.out.Write(appendSection(nil, application))
	return w
}

// Write adds a record, on an interface with the given name. The comments follow the record's own.
func (w *Rewriter) Write(name string, r *Record, comments ...string) {
	b, from := w.block[:0], origin{name, r.Interface, r.LinkType}
	index, known := w.interfaces[from]
	if !known {
		index = uint32(len(w.interfaces))
		w.interfaces[from], b = index, appendInterface(b, r.LinkType, 0, name)
	}
	b, start := beginPacket(b, index, r.Time, r.Data, r.Length)
	if r.HasDirection {
		b = appendDirection(b, r.Direction)
	}
	if r.Comment != "" {
		b = appendOption(b, optionComment, r.Comment)
	}
	for _, comment := range comments {
		b = appendOption(b, optionComment, shorten(comment))
	}
	w.block = endBlock(b, start)
	_, _ = w.out.Write(w.block)
}

// Flush writes what is left, and returns the first error.
func (w *Rewriter) Flush() error { return w.out.Flush() }
