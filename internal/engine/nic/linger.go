package nic

import "time"

// lingerTime lets a DREQ be sent three times.
const lingerTime = 2500 * time.Millisecond

// linger keeps a device with fault rules alive while its last words are delayed or lost. Those rules
// stand for the network, which would deliver the one and let the other be repeated.
func (n *NIC) linger() {
	for end := n.Now() + lingerTime; n.scheduler == nil && n.Now() < end; time.Sleep(time.Millisecond) {
		n.mu.Lock()
		pending := n.faults != nil && !n.closed && n.PortUp()
		if pending {
			n.drain()
			pending = n.faults.Sending() || n.manager.Parting()
		}
		n.Unlock()
		if !pending {
			return
		}
	}
}
