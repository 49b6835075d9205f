package nic

// A courier is a link to other devices of this process. A poller that has sent on one takes the
// receiver's step too, while the packets are in its processor's cache. To wake another thread and
// move the bytes to that thread's processor costs more than the step.
type courier interface {
	// OnVisit names the function that takes a step of this device.
	OnVisit(visit func())
	// Carry is Send, but may leave one receiver asleep. The caller must then call visit, holding no lock.
	Carry(packets [][]byte) (visit func(), err error)
}

// An errand is the visit that follows a poller's step.
type errand struct {
	possible bool
	visit    func()
}

func (n *NIC) send(packets [][]byte) (err error) {
	if !n.errand.possible {
		return n.link.Send(packets)
	}
	n.errand.possible = false
	n.errand.visit, err = n.courier.Carry(packets)
	return err
}

// visit takes a step for packets that have woken nobody. It waits for the background goroutine,
// which then finds nothing and sleeps, but not for a poller, which has promised another step.
func (n *NIC) visit() {
	if !n.relieved.Load() {
		n.mu.Lock()
	} else if !n.mu.TryLock() {
		n.link.Wake()
		return
	}
	n.step(false)
	n.Unlock()
}
