// Stream runs HTTP over RDMA.
//
// Package net/http is unchanged: the server gets another listener, and the
// client another way to dial. The client uploads 4 MiB and checks the digest
// that the server answers with.
//
//	go run ./examples/stream
//	go run ./examples/stream -listen    # and: -connect 127.0.0.1
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/softrdma/softrdma/examples/internal/demo"
	"github.com/softrdma/softrdma/verbs/stream"
)

func main() { demo.Main(server, client, 1) }

func server(ctx context.Context, n *demo.Node) error {
	listener, err := stream.Listen(n.Device, n.Server, nil)
	if err != nil {
		return err
	}
	n.Ready()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	web := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			digest := sha256.New()
			size, err := io.Copy(digest, r.Body)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			n.Printf("%s %q from %s, %d bytes", r.Method, r.URL.Path, r.RemoteAddr, size)
			fmt.Fprintf(w, "%x", digest.Sum(nil))
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				stop() // one client is all that this server waits for
			}
		},
	}
	context.AfterFunc(ctx, func() { web.Close() })
	if err := web.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func client(ctx context.Context, n *demo.Node) error {
	web := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return stream.Dial(ctx, n.Device, n.Server, nil)
		},
	}}
	defer web.CloseIdleConnections()

	body := make([]byte, 4<<20)
	_, _ = rand.Read(body) // never fails
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+n.Server.String()+"/sha256", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	digest, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if want := fmt.Sprintf("%x", sha256.Sum256(body)); string(digest) != want {
		return fmt.Errorf("%s: the digest is %q, not %s", response.Status, digest, want)
	}
	n.Printf("%s %s, and the digest is right", response.Proto, response.Status)
	return nil
}
