package peer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/softrdma/softrdma/verbs"
)

// maxLine is the length of the longest request.
const maxLine = 64 << 10

// ErrQuit is the result of the request "quit".
var ErrQuit = errors.New("quit")

// A Request is something that the user has the peer do.
type Request struct {
	verb    string
	text    string   // of send
	numbers []uint64 // as its form lists them
	pause   time.Duration
}

// forms gives the numbers that follow each verb. Those in brackets may be left out.
var forms = map[string]string{
	"send-from": "OFFSET LENGTH [IMMEDIATE]",
	"write":     "OFFSET LENGTH ADDRESS RKEY [IMMEDIATE]",
	"read":      "OFFSET LENGTH ADDRESS RKEY",
	"wait":      "MESSAGES",
	"reset":     "",
	"quit":      "",
}

// ParseNumber reads decimal, or hexadecimal after 0x. A leading zero does not mean octal.
func ParseNumber(text string, most uint64) (uint64, error) {
	digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x")
	base := 10
	if isHex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil || n > most {
		return 0, fmt.Errorf("%.40q is not a number from 0 to %#x, in decimal or after 0x", text, most)
	}
	return n, nil
}

// Parse reads one request. It returns nil for an empty line or a comment.
func (c *Config) Parse(line string) (*Request, error) {
	line = strings.TrimSpace(line)
	words := strings.Fields(line)
	if len(words) == 0 || line[0] == '#' {
		return nil, nil
	}
	r, rest := &Request{verb: strings.ToLower(words[0])}, strings.TrimSpace(line[len(words[0]):])
	var err error
	switch form, known := forms[r.verb]; {
	case len(line) > maxLine:
		err = fmt.Errorf("a request has at most %d bytes", maxLine)
	case r.verb == "send":
		r.text = rest
	case r.verb == "sleep":
		if r.pause, err = time.ParseDuration(rest); err != nil || r.pause < 0 {
			err = errors.New("sleep takes a time with its unit, such as 200ms")
		}
	case known:
		err = r.parseNumbers(form, words[1:])
	default:
		err = errors.New("the requests are send, send-from, write, read, wait, sleep, reset and quit")
	}
	if err == nil {
		err = c.check(r)
	}
	if err != nil {
		return nil, fmt.Errorf("request %.60q: %w", line, err)
	}
	return r, nil
}

func (r *Request) parseNumbers(form string, words []string) error {
	names := strings.Fields(form)
	if len(words) > len(names) || len(words) < len(names)-strings.Count(form, "[") {
		return fmt.Errorf("the form is %q", strings.TrimSpace(r.verb+" "+form))
	}
	for i, word := range words {
		most := uint64(math.MaxUint32)
		if names[i] == "ADDRESS" {
			most = math.MaxUint64
		}
		n, err := ParseNumber(word, most)
		if err != nil {
			return fmt.Errorf("%s: %w", strings.Trim(names[i], "[]"), err)
		}
		r.numbers = append(r.numbers, n)
	}
	return nil
}

func (c *Config) check(r *Request) error {
	switch {
	case r.verb == "read" && c.Transport != verbs.RC:
		return errors.New("READ needs --type rc")
	case len(r.numbers) >= 2 && r.numbers[0]+r.numbers[1] > uint64(len(c.Region)):
		return fmt.Errorf("OFFSET and LENGTH must lie within the peer's own region of %d bytes", len(c.Region))
	}
	return nil
}

// Do carries out a request, and returns when it has completed.
func (p *Peer) Do(ctx context.Context, r *Request) error {
	switch r.verb {
	case "quit":
		return ErrQuit
	case "wait":
		return p.log.await(ctx, r.numbers[0])
	case "sleep":
		select {
		case <-time.After(r.pause):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	case "reset":
		err := p.reset()
		if err == nil {
			p.log.print(line{text: "done: reset"}, nil)
		}
		return err
	case "send":
		if _, err := p.outbox.WriteAt([]byte(r.text), 0); err != nil {
			return err
		}
		return p.post(ctx, verbs.Send(p.outbox.Slice(0, len(r.text))), fmt.Sprintf("SEND %d bytes", len(r.text)), nil)
	}
	return p.transfer(ctx, r)
}

// transfer carries out a request that uses the region.
func (p *Peer) transfer(ctx context.Context, r *Request) error {
	offset, length, rest := int(r.numbers[0]), int(r.numbers[1]), r.numbers[2:]
	span := p.region.Slice(offset, offset+length)
	request, what := verbs.Send(span), fmt.Sprintf("SEND %d bytes", length)
	if r.verb != "send-from" {
		remote := verbs.Remote{Addr: rest[0], Key: uint32(rest[1])}
		what, rest = fmt.Sprintf("%s %d bytes at %#x", strings.ToUpper(r.verb), length, remote.Addr), rest[2:]
		if request = verbs.Write(span, remote); r.verb == "read" {
			return p.post(ctx, verbs.Read(span, remote), what, func() string {
				start := make([]byte, min(length, previewLen))
				_, _ = p.region.ReadAt(start, int64(offset)) // the READ has just filled these bytes
				return show(start, length)
			})
		}
	}
	if len(rest) > 0 {
		request = request.WithImm(uint32(rest[0]))
	}
	return p.post(ctx, request, what, nil)
}

func (p *Peer) post(ctx context.Context, request verbs.SendRequest, what string, result func() string) error {
	var done [1]verbs.Completion
	_, err := p.qp.PostSend(request)
	if err == nil {
		_, err = p.sends.Wait(ctx, done[:])
	}
	if err == nil {
		err = done[0].Err()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if result != nil {
		what += result()
	}
	p.log.print(line{text: "done: " + what}, nil)
	return nil
}
