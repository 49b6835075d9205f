package agent

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
)

// What the agent asks of a QP. Every adapter with inline data has that much.
const (
	maxSpans  = 4
	maxInline = 48
)

func describe(device *verbs.Device) protocol.Info {
	d := device.Info()
	info := protocol.Info{
		Name: d.Name, Addrs: d.Addrs, MTU: d.MTU, BigEndian: binary.NativeEndian.Uint16([]byte{0, 1}) == 1,
		MaxQPs: d.MaxQPs, MaxQueueDepth: d.MaxQueueDepth, MaxCQSize: d.MaxCQSize, MaxSpans: d.MaxSpans, MaxReadDepth: d.MaxReadDepth,
	}
	info.Driver, info.Kernel = driverOf(device)
	lacks := lacking(device)
	info.Abilities = slices.DeleteFunc(protocol.Abilities(), func(a protocol.Ability) bool { return lacks[a] })
	return info
}

// lacking finds what a device lacks. Verbs has no query for most of that, so it makes each object once.
func lacking(device *verbs.Device) map[protocol.Ability]bool {
	d := device.Info()
	lacks := map[protocol.Ability]bool{
		protocol.HasClock: true, protocol.CanFlush: !d.HasFlush, protocol.CanAtomic: !d.HasAtomics, protocol.CanServeAtomic: !d.HasAtomics,
		protocol.CanAtomicWrite: !d.HasAtomicWrite, protocol.CanServeAtomicWrite: !d.HasAtomicWrite,
	}
	a := &Agent{device: device, info: protocol.Info{MaxSpans: d.MaxSpans}}
	defer a.Close()
	if a.begin() != nil { // then every case says why
		return lacks
	}
	var made protocol.Reply
	refuses := func(c protocol.Call) bool { return a.do(&c, &made) != nil }
	createQP := func(t verbs.Transport) protocol.Call {
		return protocol.Call{Verb: protocol.VerbCreateQP, QP: &protocol.QP{Transport: protocol.Transport(t)}}
	}
	lacks[protocol.HasSRQs] = refuses(protocol.Call{Verb: protocol.VerbCreateSRQ})
	lacks[protocol.HasWindows] = refuses(protocol.Call{Verb: protocol.VerbAllocMW, WindowType: 2}) && refuses(protocol.Call{Verb: protocol.VerbAllocMW, WindowType: 1})
	// A device may answer a FLUSH although its library cannot send one.
	lacks[protocol.CanServeFlush] = refuses(protocol.Call{Verb: protocol.VerbRegister, Data: make([]byte, 8), Access: protocol.Access(verbs.LocalWrite | verbs.FlushGlobal)})
	lacks[protocol.HasUC] = refuses(createQP(verbs.UC))
	if lacks[protocol.HasUD] = refuses(createQP(verbs.UD)); !lacks[protocol.HasUD] { // only a UD QP reaches RTS with no peer
		step := func(state verbs.State, mask verbs.AttrMask) protocol.Attr {
			return protocol.Attr{Values: verbs.QPAttr{State: state}, Mask: mask | verbs.AttrState}
		}
		lacks[protocol.HasSQD] = refuses(protocol.Call{Verb: protocol.VerbModify, Object: made.Object, Steps: []protocol.Attr{
			step(verbs.StateInit, verbs.AttrQKey), step(verbs.StateRTR, 0), step(verbs.StateRTS, verbs.AttrSendPSN), step(verbs.StateSQD, 0),
		}})
	}
	return lacks
}

func driverOf(device *verbs.Device) (driver, kernel string) {
	if _, err := device.Counters(); err == nil { // only the engine keeps them
		return "softrdma", ""
	}
	dir := filepath.Join("/sys/class/infiniband", device.Info().Name)
	if readLine(filepath.Join(dir, "node_desc")) == "rxe" {
		driver = "rxe"
	} else if module, err := os.Readlink(filepath.Join(dir, "device/driver")); err == nil {
		driver = filepath.Base(module)
	}
	return driver, readLine("/proc/sys/kernel/osrelease")
}

// readLine returns nothing for a file that cannot be read.
func readLine(path string) string {
	b, _ := os.ReadFile(path)
	return strings.TrimSpace(string(b))
}
