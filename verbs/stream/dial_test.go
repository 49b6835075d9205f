package stream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	testenv.Emulation(t)
	s := newSite(t, nil)
	expect := func(op string, cause error, timeout bool) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			e, ok := err.(*net.OpError) //nolint:errorlint // programs written for package net assert the type
			if !ok || e.Op != op || !errors.Is(e, cause) || e.Timeout() != timeout || strings.Count(e.Error(), op+" ") != 1 {
				t.Errorf("got %#v (%[1]v), want %s: %v", err, op, cause)
			}
		}
	}
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	closedPort := netip.AddrPortFrom(s.addr.Addr(), 1)
	expect("dial", syscall.ECONNREFUSED, false)(Dial(t.Context(), s.client, closedPort, nil))
	sent, _ := s.client.Counters()
	expect("dial", context.DeadlineExceeded, true)(Dial(expired, s.client, closedPort, nil))
	if now, _ := s.client.Counters(); !reflect.DeepEqual(now, sent) {
		t.Errorf("a dial with an ended context changed the counters from %v to %v", sent, now)
	}
	expect("dial", syscall.EINVAL, false)(Dial(t.Context(), nil, s.addr, nil))
	expect("listen", syscall.EADDRINUSE, false)(Listen(s.server, s.addr, nil))
	s.expect(s.network.SetFaults("drop"), nil)
	expect("dial", syscall.ETIMEDOUT, true)(Dial(t.Context(), s.client, s.addr, nil))
}
