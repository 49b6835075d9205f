package cm

import (
	"cmp"

	"github.com/softrdma/softrdma/wire"
)

// InitAttr is what a QP needs to enter INIT.
type InitAttr struct {
	QKey        uint32 // UD only
	RemoteWrite bool
	RemoteRead  bool // atomics too
}

// RTRAttr is what a connected QP needs to enter RTR.
type RTRAttr struct {
	Path               Path
	DestQPN            uint32
	RecvPSN            wire.PSN
	ResponderResources uint8 // RC only
}

// RTSAttr is what a connected QP needs to enter RTS. All but SendPSN are for RC only.
type RTSAttr struct {
	SendPSN        wire.PSN
	AckTimeout     uint8
	Retry          uint8
	RNRRetry       uint8
	InitiatorDepth uint8
}

// InitAttr returns the attributes for INIT. A connected QP grants no access
// until there is a connection, so its owner applies them again before RTR.
func (id *ID) InitAttr() InitAttr {
	if id.transport == wire.UD {
		return InitAttr{QKey: id.qkey}
	}
	if id.x == nil {
		return InitAttr{}
	}
	return InitAttr{RemoteWrite: true, RemoteRead: id.x.local.ResponderResources > 0}
}

// RTRAttr returns the attributes for RTR, from ConnectRequest or ConnectResponse
// on. Until Accept, the read depths here and in [ID.RTSAttr] are what the peer
// asked for, within the device's limit.
func (id *ID) RTRAttr() (RTRAttr, error) {
	if !id.knowsPeer() {
		return RTRAttr{}, id.refuse("give the attributes for RTR")
	}
	x := id.x
	return RTRAttr{Path: x.path, DestQPN: x.remote.QPN, RecvPSN: x.recvPSN, ResponderResources: x.local.ResponderResources}, nil
}

// RTSAttr returns the attributes for RTS. The first PSN to send and the RNR
// retry count are the peer's choice.
func (id *ID) RTSAttr() (RTSAttr, error) {
	if !id.knowsPeer() {
		return RTSAttr{}, id.refuse("give the attributes for RTS")
	}
	x := id.x
	return RTSAttr{
		SendPSN: x.sendPSN, AckTimeout: cmp.Or(id.Options.AckTimeout, x.ackTimeout),
		Retry: x.local.Retry, RNRRetry: x.remote.RNRRetry, InitiatorDepth: x.local.InitiatorDepth,
	}, nil
}

func (id *ID) knowsPeer() bool { return id.in(reqReceived, repSent, repReceived, established) }
