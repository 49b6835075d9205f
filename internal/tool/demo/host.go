package demo

import (
	"context"
	"errors"
	"runtime"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/udp"
)

// A host is one end of the connection.
type host struct {
	device *verbs.Device
	cq     *verbs.CQ
	qp     *verbs.QP
	mr     *verbs.MR
	data   []byte // what the region held when the act began
}

// openHosts connects two devices. The options are the client's.
func openHosts(options *verbs.Options) (client, server *host, err error) {
	openLink, err := linkMaker()
	if err != nil {
		return nil, nil, err
	}
	if client, err = openHost(openLink, options); err != nil {
		return nil, nil, err
	}
	if server, err = openHost(openLink, nil); err != nil {
		return nil, nil, errors.Join(err, client.device.Close())
	}
	if err := errors.Join(client.connect(server), server.connect(client)); err != nil {
		return nil, nil, errors.Join(err, client.device.Close(), server.device.Close())
	}
	return client, server, nil
}

// linkMaker uses UDP, but for macOS, whose one loopback address cannot hold two devices.
func linkMaker() (func() (wire.Link, error), error) {
	if runtime.GOOS != "darwin" {
		return func() (wire.Link, error) { return udp.Open(udp.Config{}) }, nil
	}
	network, err := emu.New(emu.Config{})
	return func() (wire.Link, error) { return network.Link() }, err
}

func openHost(openLink func() (wire.Link, error), options *verbs.Options) (*host, error) {
	link, err := openLink()
	if err != nil {
		return nil, err
	}
	h := &host{data: make([]byte, bulkSize)}
	if h.device, err = verbs.Open(link, options); err != nil {
		return nil, err
	}
	if err := h.setUp(); err != nil {
		return nil, errors.Join(err, h.device.Close())
	}
	return h, nil
}

func (h *host) setUp() error {
	pd, err := h.device.AllocPD()
	if err != nil {
		return err
	}
	if h.mr, err = pd.Register(make([]byte, bulkSize), verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead|verbs.RemoteAtomic); err != nil {
		return err
	}
	if h.cq, err = h.device.CreateCQ(4); err != nil {
		return err
	}
	h.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: h.cq})
	return err
}

func (h *host) connect(peer *host) error {
	return h.qp.Connect(peer.qp.Endpoint(), &verbs.ConnectOptions{MTU: mtu, Timeout: ackTimeout})
}

func (h *host) do(ctx context.Context, request verbs.SendRequest) error {
	if _, err := h.qp.PostSend(request); err != nil {
		return err
	}
	_, err := h.cq.Next(ctx)
	return err
}
