package nic

import "github.com/softrdma/softrdma/internal/base/wake"

// adopted counts the goroutines of [NIC.Adopt].
type adopted struct {
	count   int
	fewer   wake.Broadcast
	refused bool // the device is closing
}

// Adopt runs finish in a goroutine, and reports whether it does so: only in a synctest
// bubble, and before [NIC.AwaitAdopted]. It must not be called with the lock.
func (n *NIC) Adopt(finish func()) bool {
	if n.realTime == nil || !n.realTime.InBubble() {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.adopted.refused {
		return false
	}
	n.adopted.count++
	go func() {
		finish()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.adopted.count--
		n.adopted.fewer.All()
	}()
	return true
}

// AwaitAdopted waits for the goroutines of Adopt, and refuses further ones. It must not be called with the lock.
func (n *NIC) AwaitAdopted() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.adopted.count > 0 {
		fewer := n.adopted.fewer.Next()
		n.mu.Unlock()
		<-fewer
		n.mu.Lock()
	}
	n.adopted.refused = true
}
