package nic

import "time"

const (
	// lingerTime lets a DREQ be sent three times.
	lingerTime = 2500 * time.Millisecond
	// longestFarewell is ample for the DREQs of all the connections that a device can have.
	longestFarewell = 10 * time.Second
)

// linger keeps a closing device alive until the connection manager's last messages have left. A
// device with fault rules also stays while those messages are delayed or lost: the rules stand for
// the network, which would deliver a delayed message and let a lost one be repeated.
func (n *NIC) linger() {
	n.lingerWhile(longestFarewell, n.manager.Sending)
	n.lingerWhile(lingerTime, func() bool { return n.faults != nil && (n.faults.Sending() || n.manager.Parting()) })
}

func (n *NIC) lingerWhile(most time.Duration, busy func() bool) {
	for end := n.Now() + most; n.scheduler == nil && n.Now() < end; time.Sleep(time.Millisecond) {
		n.mu.Lock()
		pending := !n.closed && n.PortUp()
		if pending {
			n.drain()
			pending = busy()
		}
		n.Unlock()
		if !pending {
			return
		}
	}
}
