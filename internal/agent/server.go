package agent

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/softrdma/softrdma/conformance/protocol"
)

const (
	// MinToken is the length of the shortest token.
	MinToken = 16

	maxConnections = 16
	// handoverTime lets a caller that has just left finish closing its objects.
	handoverTime = 3 * time.Second
)

type server struct {
	agent protocol.Agent
	token string
	turn  chan struct{} // held by the one caller: a device has one queue of events
}

// CheckToken says whether a token is good enough for an agent at an address.
func CheckToken(addr net.Addr, token string) error {
	tcp, _ := addr.(*net.TCPAddr)
	switch {
	case token != "" && len(token) < MinToken:
		return fmt.Errorf("the token has %d characters, and needs at least %d", len(token), MinToken)
	case token == "" && (tcp == nil || !tcp.IP.IsLoopback()):
		return fmt.Errorf("an agent lets its caller drive the device, so on %v, which is not loopback, it needs a token", addr)
	}
	return nil
}

// Serve answers callers until the context ends, and closes the listener. It resets the agent after each caller.
func Serve(ctx context.Context, listener net.Listener, agent protocol.Agent, token string) error {
	defer listener.Close()
	if err := CheckToken(listener.Addr(), token); err != nil {
		return err
	}
	s := &server{agent, token, make(chan struct{}, 1)}
	var sessions sync.WaitGroup
	defer sessions.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(running, func() { listener.Close() })
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil && err != nil {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case slots <- struct{}{}:
		default:
			conn.Close()
			continue
		}
		sessions.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(running, func() { conn.Close() })()
			_ = s.session(running, newStream(conn)) // the caller learns of it, and the next is not affected
		})
	}
}

func (s *server) session(ctx context.Context, conn *stream) error {
	challenge := rand.Text()
	if err := send(conn, &greeting{protocol.Version, challenge}); err != nil {
		return err
	}
	p, err := receive[hello](conn, handshakeTime)
	if err != nil {
		return err
	}
	if p.Suite != protocol.Version {
		return send(conn, &welcome{Error: fmt.Sprintf("it speaks version %d, and the caller %d", protocol.Version, p.Suite)})
	}
	if s.token != "" && !hmac.Equal(p.Proof, prove(s.token, challenge)) {
		return send(conn, &welcome{Error: "the token is wrong or missing"})
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-time.After(handoverTime):
		return send(conn, &welcome{Error: "it is busy with another caller"})
	}
	conn.limit = maxMessage
	info := s.agent.Info()
	for err = send(conn, &welcome{Info: &info}); err == nil; {
		err = s.answer(ctx, conn)
	}
	_, lost := s.agent.Call(context.WithoutCancel(ctx), &protocol.Call{Verb: protocol.VerbReset})
	return errors.Join(err, lost)
}

// answer carries out the next call. A line that is no call gets an error, and the session goes on.
func (s *server) answer(ctx context.Context, conn *stream) error {
	call, err := receive[protocol.Call](conn, idleTime)
	if _, malformed := errors.AsType[*malformedError](err); malformed {
		return send(conn, &protocol.Reply{Error: err.Error()})
	} else if err != nil {
		return err
	}
	reply, err := s.agent.Call(ctx, call)
	if err != nil {
		return err
	}
	return send(conn, reply)
}
