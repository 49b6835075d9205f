package verbs

import (
	"github.com/softrdma/softrdma/internal/backend"
	"github.com/softrdma/softrdma/roce"
)

func init() {
	backend.Bridge.Device = func(device any) backend.Device { return device.(*Device).backend }
	backend.Bridge.QP = func(qp any) backend.QP { return qp.(*QP).backend }
	backend.Bridge.Tuning = func(qp, options any) (roce.QPAttr, error) {
		a, err := qp.(*QP).connectAttr(Endpoint{}, options.(*ConnectOptions))
		return roce.QPAttr{
			Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
			ReadDepth: a.ReadDepth, PeerReadDepth: a.PeerReadDepth,
		}, err
	}
}
