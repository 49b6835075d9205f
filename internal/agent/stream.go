package agent

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"time"
)

// Over TCP each message is a line of JSON. The agent sends a greeting, the
// caller its proof, and the agent a welcome. Calls and replies then alternate.
const (
	version = 1

	maxHandshake  = 64 << 10 // bytes in a message
	maxMessage    = 2 * MaxRegion
	handshakeTime = 30 * time.Second
	callTime      = time.Minute
	idleTime      = 5 * time.Minute
)

type greeting struct {
	Agent     int // the version
	Challenge string
}

type proof struct{ MAC []byte }

type welcome struct {
	Error string `json:",omitzero"`
	Info  Info   `json:",omitzero"`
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

func receive[T any](s *stream, patience time.Duration) (*T, error) {
	if err := s.SetReadDeadline(time.Now().Add(patience)); err != nil {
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
	return message, json.Unmarshal(line, message)
}
