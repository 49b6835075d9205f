// Package saved reads files that people have edited, saved or pasted.
package saved

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Stream decodes as [Text] does, for input that is read as it comes.
func Stream(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

// Text reads at most limit bytes and returns them as UTF-8. A byte-order mark
// chooses UTF-8 or UTF-16 and is removed. Line ends stay as they are.
func Text(r io.Reader, limit int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > limit {
		return nil, fmt.Errorf("the file is longer than the limit of %d KiB", limit>>10)
	}
	text, err := io.ReadAll(Stream(bytes.NewReader(raw)))
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the file has NUL bytes, so it is binary, or UTF-16 with no byte-order mark: save it as UTF-8")
	}
	return text, err
}

// Fields says what [JSON] does with a field that the Go type lacks.
type Fields bool

// The choices.
const (
	KnownFields Fields = true  // refuse the field: it is a typing mistake
	AnyFields   Fields = false // skip the field: a later release may have written it
)

// ErrMore is the error for text that follows a file's JSON value.
var ErrMore = errors.New("more follows the JSON value")

// JSON reads a file as [Text] does, and decodes its one JSON value.
func JSON[T any](r io.Reader, limit int, fields Fields, into *T) error {
	text, err := Text(r, limit)
	if err != nil {
		return err
	}
	return DecodeJSON(text, fields, into)
}

// DecodeJSON decodes the one JSON value in text. An error names the line, where that is known.
func DecodeJSON[T any](text []byte, fields Fields, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if fields == KnownFields {
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(into); err != nil {
		return explain(text, err)
	}
	if rest := bytes.TrimSpace(text[decoder.InputOffset():]); len(rest) > 0 {
		return fmt.Errorf("line %d: %w", lineOf(text, bytes.LastIndex(text, rest)+1), ErrMore)
	}
	return nil
}

// explain rewords the decoder's error for a reader who does not know the Go types.
func explain(text []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w (JSON has straight double quotes, no comments and no comma before ] or })", lineOf(text, int(syntax.Offset)), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		name := "the file"
		if wrong.Field != "" {
			name = fmt.Sprintf("%q", wrong.Field)
		}
		return fmt.Errorf("line %d: %s must hold %s, and holds this: %s", lineOf(text, int(wrong.Offset)), name, describe(wrong.Type), wrong.Value)
	}
	switch {
	case errors.Is(err, io.EOF):
		return errors.New("the file is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the file ends in the middle of its JSON value")
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf("unknown field %s: check its spelling", field)
	}
	return err
}

// lineOf returns the number of the line that holds the last of the first n bytes.
func lineOf(text []byte, n int) int {
	return 1 + bytes.Count(text[:max(min(n, len(text))-1, 0)], []byte("\n"))
}

func describe(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits()-1)
	case zero.CanUint():
		return fmt.Sprintf("a whole number of at most %d bits, with no sign", t.Bits())
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return "a list"
	}
	return "an object"
}
