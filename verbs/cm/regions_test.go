package cm

import (
	"bytes"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func TestClosedRegionsAreForgotten(t *testing.T) {
	b := newBench(t, emu.Config{})
	client, _ := b.connect(nil, nil)
	for range 100 {
		b.ok(got(client.Register(make([]byte, 8), 0)).Close())
	}
	if n := len(client.regions.list); n > 2 {
		t.Errorf("the connection keeps %d closed regions", n)
	}
}

func TestOneRegionServesEveryConnectionOfAShared(t *testing.T) {
	b := newBench(t, emu.Config{})
	shared := got(NewShared(b.server, nil))
	table := got(shared.Register([]byte("a table"), verbs.RemoteRead))
	for range 2 {
		client, server := b.connect(nil, &Config{Shared: shared})
		into := got(client.Register(make([]byte, 7), verbs.LocalWrite))
		got(client.Do(b.ctx, verbs.Read(into.All(), table.Remote(0)).Unsignaled()))
		if !bytes.Equal(into.Bytes(), table.Bytes()) {
			t.Errorf("read %q", into.Bytes())
		}
		b.ok(client.Close())
		b.ok(server.Close())
	}
	b.ok(shared.Close())
	b.expectNothingLeft()
}

func TestUnequalMessageSizesAreNamed(t *testing.T) {
	b := newBench(t, emu.Config{})
	if b.network == nil {
		t.Skip("devices differ in the status")
	}
	client, server := b.connect(nil, &Config{MessageSize: 100})
	expectError(t, client.Send(b.ctx, make([]byte, 200)), verbs.RemoteInvalidRequest, "")
	_, err := server.Recv(b.ctx)
	expectError(t, err, verbs.LocalLengthError, "Config.MessageSize")
}
