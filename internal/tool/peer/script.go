package peer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/softrdma/softrdma/internal/base/saved"
)

const maxScript = 4 << 20

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ParseScript reads a file of requests, one on each line.
func (c *Config) ParseScript(file io.Reader) (requests []*Request, err error) {
	text, err := saved.Text(file, maxScript)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(lineEnds.Replace(string(text)), "\n") {
		r, err := c.Parse(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		if r != nil {
			requests = append(requests, r)
		}
	}
	return requests, nil
}

// Converse carries out requests as they are typed, until the input or the context ends or [ErrQuit].
// A request that is mistyped or fails is explained and counted, and the next is still taken.
func (p *Peer) Converse(ctx context.Context, input io.Reader) (failures int, err error) {
	lines, scanner := make(chan string), bufio.NewScanner(saved.Stream(input))
	scanner.Buffer(nil, 2*maxLine)
	go func() { // it may outlast the call, since a read cannot be interrupted
		defer close(lines)
		for scanner.Scan() {
			select {
			case lines <- scanner.Text():
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return failures, ctx.Err()
		case text, more := <-lines:
			if !more {
				return failures, scanner.Err()
			}
			r, err := p.config.Parse(text)
			if r != nil {
				err = p.Do(ctx, r)
			}
			if errors.Is(err, ErrQuit) || ctx.Err() != nil {
				return failures, err
			} else if err != nil {
				failures++
				p.log.print(line{err.Error(), true}, nil)
			}
		}
	}
}
