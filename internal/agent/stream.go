package agent

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
)

// Over TCP each message is a line of JSON. The agent sends a greeting, the
// caller its hello, and the agent a welcome. Calls and replies then alternate.
const (
	maxHandshake  = 64 << 10 // bytes in a message
	maxMessage    = 4 * MaxRegion
	handshakeTime = 30 * time.Second
	callTime      = time.Minute
	idleTime      = 5 * time.Minute
)

type greeting struct {
	Agent     int    `json:"agent"` // the version
	Challenge string `json:"challenge,omitzero"`
}

type hello struct {
	Suite int            `json:"suite"` // the version
	Proof protocol.Bytes `json:"proof,omitempty"`
}

type welcome struct {
	Error string         `json:"error,omitzero"`
	Info  *protocol.Info `json:"info,omitzero"`
}

// A malformedError is a whole line that is not the message which was due.
type malformedError struct {
	line  []byte
	cause error
}

func (e *malformedError) Error() string {
	return fmt.Sprintf("the line %.80q breaks the agent protocol: %v", e.line, e.cause)
}

// prove shows that the token is known, and keeps it off the wire.
func prove(token, challenge string) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(challenge))
	return mac.Sum(nil)
}

type stream struct {
	net.Conn
	in    *bufio.Reader
	limit int
}

func newStream(conn net.Conn) *stream { return &stream{conn, bufio.NewReader(conn), maxHandshake} }

func send[T any](s *stream, message *T) error {
	if err := s.SetWriteDeadline(time.Now().Add(callTime)); err != nil {
		return err
	}
	return json.NewEncoder(s).Encode(message)
}

// receive waits for ever if the patience is 0.
func receive[T any](s *stream, patience time.Duration) (*T, error) {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	if err := s.SetReadDeadline(deadline); err != nil {
		return nil, err
	}
	var line []byte
	for more := true; more; {
		part, isPrefix, err := s.in.ReadLine()
		if err != nil {
			return nil, err
		}
		if line, more = append(line, part...), isPrefix; len(line) > s.limit {
			return nil, fmt.Errorf("a message is longer than %d bytes", s.limit)
		}
	}
	message := new(T)
	if err := json.Unmarshal(line, message); err != nil {
		return nil, &malformedError{line, err}
	}
	return message, nil
}
