package emu_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

// synctest stands in for wall time, so the server really is a second late.
func TestASlowGoroutineKeepsItsConnection(t *testing.T) {
	late := map[string]func(client, server end) func(){
		"with a receive": func(_, server end) func() {
			return func() { must(server.qp.PostRecv(verbs.Recv(server.mr.All()))) }
		},
		"with connecting": func(client, server end) func() {
			check(server.qp.SetState(verbs.StateReset))
			return func() {
				check(server.qp.Init())
				must(server.qp.PostRecv(verbs.Recv(server.mr.All())))
				check(server.qp.Connect(client.qp.Endpoint(), nil))
			}
		},
	}
	for name, prepare := range late {
		for _, patience := range []time.Duration{0, emu.NoPatience} {
			synctest.Test(t, func(t *testing.T) {
				client, server := connect(must(emu.New(emu.Config{Patience: patience})), &verbs.ConnectOptions{Retries: 1, RNRRetries: 1})
				defer time.AfterFunc(time.Second, prepare(client, server)).Stop()
				must(client.qp.PostSend(verbs.Send(client.mr.All())))
				if _, err := client.cq.Next(t.Context()); (err == nil) != (patience == 0) {
					t.Errorf("late %s, with the patience %v: got %v", name, patience, err)
				}
			})
		}
	}
}

func TestForcedOutcomesReachTheApplication(t *testing.T) {
	for rule, want := range map[string]struct {
		status verbs.Status
		event  string
	}{
		"rnr,nth=1-2":    {verbs.Success, ""},
		"rnr":            {verbs.RNRRetryExceeded, ""},
		"access-error":   {verbs.RemoteAccessError, verbs.EventQPAccessError.String()},
		"qp-failure":     {verbs.RetryExceeded, verbs.EventQPFatal.String()},
		"device-failure": {verbs.RetryExceeded, verbs.EventDeviceFatal.String()},
		"down,op=write":  {verbs.RetryExceeded, verbs.EventPortError.String()},
	} {
		client, server := connect(must(emu.New(emu.Config{})), &verbs.ConnectOptions{RNRRetries: 2})
		check(server.device.SetFaults(rule))
		must(server.qp.PostRecv(verbs.RecvRequest{}))
		must(client.qp.PostSend(verbs.Write(client.mr.All(), server.mr.Remote(0)).WithImm(1)))
		if done, _ := client.cq.Next(t.Context()); done.Status != want.status {
			t.Errorf("%s: the client got %v, want %v", rule, done.Status, want.status)
		}
		if want.event == "" {
			continue
		}
		if event := must(server.device.NextEvent(t.Context())); event.Kind.String() != want.event {
			t.Errorf("%s: the server got the event %q, want %q", rule, event.Kind, want.event)
		}
	}
}

func TestAnUnknownAddressIsNamedInTheFailure(t *testing.T) {
	client, _ := connect(must(emu.New(emu.Config{})), nil)
	check(client.qp.SetState(verbs.StateReset))
	check(client.qp.Connect(verbs.Endpoint{Addr: netip.MustParseAddr("198.19.0.9"), QPN: 5}, nil))
	must(client.qp.PostSend(verbs.Send(verbs.Span{})))
	if _, err := client.cq.Next(t.Context()); !errors.Is(err, verbs.RetryExceeded) || !strings.Contains(err.Error(), "no link of the emulated network") {
		t.Errorf("got %v", err)
	}
}
