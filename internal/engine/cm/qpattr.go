package cm

import (
	"cmp"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/roce"
	"github.com/softrdma/softrdma/wire"
)

// Mask returns the attributes that take a QP of a transport to INIT, RTR or RTS, from the state before.
func Mask(t wire.Transport, to roce.State) roce.AttrMask {
	mask := roce.AttrState
	switch {
	case to == roce.StateInit && t == wire.UD:
		mask |= roce.AttrPKeyIndex | roce.AttrPort | roce.AttrQKey
	case to == roce.StateInit:
		mask |= roce.AttrPKeyIndex | roce.AttrPort | roce.AttrAccess
	case to == roce.StateRTR && t != wire.UD:
		mask |= roce.AttrPath | roce.AttrMTU | roce.AttrDestQPN | roce.AttrRecvPSN
		if t == wire.RC {
			mask |= roce.AttrPeerReadDepth | roce.AttrMinRNRTimer
		}
	case to == roce.StateRTS:
		mask |= roce.AttrSendPSN
		if t == wire.RC {
			mask |= roce.AttrTimeout | roce.AttrRetryCount | roce.AttrRNRRetry | roce.AttrReadDepth
		}
	}
	return mask
}

// QPAttr returns the arguments of the [roce.QP.Modify] that takes the ID's QP to INIT, RTR or RTS.
//
// A connected QP grants no access until there is a connection, so its owner applies INIT again before RTR.
// RTR and RTS are known from ConnectRequest or ConnectResponse on. Until Accept, their read depths are
// what the peer asked for, within the device's limit. As on Linux, UD gets INIT's attributes for any state,
// and so does an ID that has not begun to connect.
func (id *ID) QPAttr(to roce.State) (roce.QPAttr, roce.AttrMask, error) {
	a, x := roce.QPAttr{State: to, Port: 1}, id.x
	switch {
	case id.transport == wire.UD:
		a.QKey = id.qkey
		return a, Mask(wire.UD, roce.StateInit), nil
	case x == nil:
		return a, Mask(id.transport, roce.StateInit), nil
	case to == roce.StateInit:
		a.Access = id.access()
	case to != roce.StateRTR && to != roce.StateRTS:
		return roce.QPAttr{}, 0, refusal.Invalid("the CM has attributes for INIT, RTR and RTS, not for state %d", to)
	case !id.in(reqReceived, repSent, repReceived, established):
		return roce.QPAttr{}, 0, id.refuse("give the attributes for " + to.String())
	case to == roce.StateRTR:
		// The RNR timer stays 0, which is 655 ms. Programs with few RNR retries count on that.
		a.Path, a.MTU, a.DestQPN, a.RecvPSN = x.path.Route(), x.path.MTU, x.remote.QPN, x.recvPSN
		a.PeerReadDepth = x.local.ResponderResources
	default:
		// The first PSN to send and the RNR retry count are the peer's choice.
		a.SendPSN, a.RNRRetry = x.sendPSN, x.remote.RNRRetry
		a.Timeout, a.RetryCount, a.ReadDepth = cmp.Or(id.Options.AckTimeout, x.ackTimeout), x.local.Retry, x.local.InitiatorDepth
		if id.Options.NoAckTimeout {
			a.Timeout = 0
		}
	}
	return a, Mask(id.transport, to), nil
}

func (id *ID) access() roce.Access {
	if id.x.local.ResponderResources == 0 {
		return roce.RemoteWrite
	}
	return roce.RemoteWrite | roce.RemoteRead | roce.RemoteAtomic
}

// Route returns the path as a QP or an address handle takes it.
func (p Path) Route() roce.Path {
	return roce.Path{Dst: p.Remote, Src: p.Local, TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel}
}
