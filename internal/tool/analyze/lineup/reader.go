package lineup

import (
	"errors"
	"fmt"
	"io"

	"github.com/softrdma/softrdma/wire/capture"
)

// A Frame is a record of one file, with its time by the plan's clock.
type Frame struct {
	*capture.Record
	File   *File
	Point  int
	Number int64 // in its file, from 1
}

// A Reader gives the frames of a plan: each point's in the order of its files, and the points merged by time.
type Reader struct {
	cursors []*cursor
	taken   *cursor // it gave the last frame, and has to move on
	err     error
}

type cursor struct {
	Frame
	clock  *clock
	rest   []*File
	input  io.Closer
	reader *capture.Reader
	begun  bool
}

// Open starts a pass over the plan's files. It opens one file of each point at a time.
func (p *Plan) Open() *Reader {
	r := new(Reader)
	for i, point := range p.Points {
		r.cursors = append(r.cursors, &cursor{Frame: Frame{Point: i}, clock: &point.clock, rest: point.Files})
	}
	return r
}

// Next returns the next frame, which is valid until the next call, or nil after
// the last. A damaged file ends early, and its [File.Damage] says why.
func (r *Reader) Next() *Frame {
	var first *cursor
	for _, c := range r.cursors {
		if (c == r.taken || !c.begun) && r.err == nil {
			c.begun, r.err = true, c.advance()
		}
		if c.Record != nil && (first == nil || c.Time.Before(first.Time)) {
			first = c
		}
	}
	if r.taken = first; first == nil || r.err != nil {
		return nil
	}
	return &first.Frame
}

// Err returns why a file could not be opened, or that it is no capture.
func (r *Reader) Err() error { return r.err }

// Close ends the pass.
func (r *Reader) Close() {
	for _, c := range r.cursors {
		c.close()
	}
}

func (c *cursor) advance() (err error) {
	for c.reader != nil || len(c.rest) > 0 {
		if c.reader == nil {
			if err := c.open(); err != nil {
				return err
			}
		}
		if c.Record, err = c.reader.Next(); err == nil {
			if c.Number++; c.clock.offset != 0 || c.clock.drift != 0 {
				c.Time = c.clock.correct(c.Time)
			}
			return nil
		}
		if !errors.Is(err, io.EOF) {
			c.File.Damage = err
		}
		c.close()
	}
	return nil
}

func (c *cursor) open() error {
	c.File, c.rest, c.Number = c.rest[0], c.rest[1:], 0
	input, err := c.File.Open()
	if err != nil {
		return err
	}
	if c.reader, err = capture.NewReader(input); err != nil {
		input.Close()
		return fmt.Errorf("%s: %w", c.File.Name, err)
	}
	c.input, c.File.Format = input, c.reader.Format()
	return nil
}

func (c *cursor) close() {
	if c.reader != nil {
		c.File.Frames, c.File.Dropped = max(c.File.Frames, c.Number), max(c.File.Dropped, c.reader.Dropped())
		c.File.Application = c.reader.Application()
		c.input.Close()
		c.reader = nil
	}
}
