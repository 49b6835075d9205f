package supervisor

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/softrdma/softrdma/internal/engine/fabric"
	"github.com/softrdma/softrdma/internal/engine/fabric/live"
	"github.com/softrdma/softrdma/internal/host/node"
)

const railBits = 24

// A rail is the cable from one device of a node to the fabric. It stays when the device is unplugged or the
// node is killed. With namespaces the device and the node's kernel share the rail, as they share an adapter.
type rail struct {
	port     *live.Port
	addr     netip.Addr
	hostName string                         // of the address
	eth      atomic.Pointer[node.Interface] // nil while the kernel has none
}

func interfaceName(number int) string { return fmt.Sprint("eth", number) }

func railName(nodeIndex, number int) string { return nodeName(nodeIndex) + "-" + interfaceName(number) }

// layRails gives each device of each node its port.
func (c *cluster) layRails(devices int) (err error) {
	c.rails = make([][]*rail, c.Nodes)
	for i := range c.rails {
		for number := range devices {
			r := &rail{addr: c.address(i, number), hostName: railName(i, number)}
			if c.site == nil {
				r.port, err = c.fabric.Plug("lo", r.addr)
			} else if r.port, err = c.fabric.Plug(interfaceName(number), r.addr); err == nil {
				go r.carryToKernel()
			}
			if err != nil {
				return err
			}
			c.rails[i] = append(c.rails[i], r)
		}
	}
	return nil
}

// carryToKernel runs until the fabric closes. It reads even while there is no interface, or senders would be paused.
func (r *rail) carryToKernel() {
	for packet := make([]byte, fabric.DefaultMTU); ; {
		n, err := r.port.Read(packet)
		if err != nil {
			return
		}
		if eth := r.eth.Load(); eth != nil {
			eth.Deliver(packet[:n])
		}
	}
}

// connect brings the rail up for a device that is being plugged in. If the node has namespaces, it gives the
// node the device's interface and returns the interface's index.
func (r *rail) connect(space *node.Node, number int) (ifIndex uint32, err error) {
	r.port.SetDown(false)
	if space == nil {
		return 0, nil
	}
	eth, err := space.AddInterface(interfaceName(number), netip.PrefixFrom(r.addr, railBits), fabric.DefaultMTU)
	if err != nil {
		return 0, err
	}
	r.eth.Store(eth)
	go eth.Listen(fabric.DefaultMTU, func(packet []byte) {
		if r.eth.Load() == eth { // a node that has been killed says nothing more, even after a new start
			_, _ = r.port.Write(packet) // fails only once the fabric is closed
		}
	})
	return uint32(eth.Index), nil
}

func (r *rail) setDown(down bool) {
	r.port.SetDown(down)
	if eth := r.eth.Load(); eth != nil {
		eth.SetCarrier(!down)
	}
}

// disconnect silences the rail. If the node lives on, it sees the interface go.
func (r *rail) disconnect(nodeLives bool) {
	r.port.SetDown(true)
	switch eth := r.eth.Swap(nil); {
	case eth == nil:
	case nodeLives:
		eth.Remove()
	default:
		eth.Close()
	}
}
