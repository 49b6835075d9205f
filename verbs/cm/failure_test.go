package cm

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func TestAFailedDeviceEndsEveryWait(t *testing.T) {
	testenv.Emulation(t)
	b := newBench(t, emu.Config{})
	client, server := b.connect(nil, nil)
	l := got(Listen(b.server, b.addr, nil))
	b.ok(b.server.SetFaults("device-failure"))
	_ = client.Send(b.ctx, nil) // fails too, for want of an answer

	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Second)
	defer cancel()
	_, acceptErr := l.Accept(ctx)
	_, recvErr := server.Recv(ctx)
	_, listenErr := Listen(b.server, b.addr, nil)
	for call, err := range map[string]error{"Accept": acceptErr, "Recv": recvErr, "Wait": server.Wait(ctx), "Listen": listenErr} {
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("%s gave %v, want the device's failure", call, err)
		}
	}
	b.ok(errors.Join(l.Close(), server.Close(), client.Close()))
	b.expectNothingLeft()
}
