package netlink

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// MaxRequest is the longest datagram that is worth reading.
const MaxRequest = 8192

// A Host is what netlink describes.
type Host struct {
	Devices func() []Device // those that are plugged in
	CM      *ucma.Service
}

// A Device is one of a host's devices.
type Device struct {
	Index uint32
	Verbs *uverbs.Device
}

// A handler returns the bodies of the messages that answer a request: one, unless it is a dump.
type handler func(Host, *request) ([]attrs, error)

var handlers = map[command]handler{
	cmdGet:           eachDevice(describeDevice),
	cmdPortGet:       Host.describePort,
	cmdSysGet:        Host.describeSystem,
	cmdGetChardev:    Host.describeFile,
	cmdResGet:        eachDevice(summarise),
	cmdResQPGet:      qps.show,
	cmdResCMIDGet:    cmIDs.show,
	cmdResCQGet:      cqs.show,
	cmdResMRGet:      regions.show,
	cmdResPDGet:      pds.show,
	cmdResCtxGet:     contexts.show,
	cmdResSRQGet:     srqs.show,
	cmdStatGet:       Host.statistics,
	cmdStatGetStatus: Host.listCounters,
}

// Answer returns the datagrams that answer one from a program. Explain takes what the user should
// hear about a refusal. Answer must be called with no device locked.
func (h Host) Answer(datagram []byte, explain func(error)) (replies [][]byte) {
	for {
		header, rest, err := devfile.Decode[unix.NlMsghdr](datagram)
		if err != nil || header.Len < unix.SizeofNlMsghdr || uint64(header.Len) > uint64(len(datagram)) {
			return replies
		}
		r := parse(*header, rest[:header.Len-unix.SizeofNlMsghdr])
		datagram = datagram[min(aligned(int(header.Len)), len(datagram)):]

		var answers [][]byte
		if r.Flags&unix.NLM_F_REQUEST != 0 && r.Type >= unix.NLMSG_MIN_TYPE {
			answers, err = h.serve(r)
		}
		if !devfile.Routine(err) {
			explain(err)
		}
		replies = append(replies, answers...)
		if dumped := answers != nil && r.dump(); err != nil || r.Flags&unix.NLM_F_ACK != 0 && !dumped {
			replies = append(replies, r.acknowledge(refusal.Errno(err)))
		}
	}
}

func (h Host) serve(r *request) (messages [][]byte, err error) {
	cmd := command(r.Type & (1<<commandBits - 1))
	switch {
	case r.Type>>commandBits != clientDevices:
		return nil, syscall.EINVAL
	case slices.Contains(privileged, cmd):
		return nil, refusal.New(syscall.EPERM, "RDMA netlink only reports: choose devices with softrdma's flags, and change them with softrdma ctl")
	case handlers[cmd] == nil:
		return nil, syscall.EINVAL
	}
	bodies, err := handlers[cmd](h, r)
	if err != nil {
		return nil, err
	}
	var flags uint16
	if r.dump() {
		flags = unix.NLM_F_MULTI
	}
	for _, body := range bodies {
		messages = append(messages, r.reply(r.Type, flags, body))
	}
	if r.dump() {
		messages = append(messages, r.reply(unix.NLMSG_DONE, flags, make([]byte, 4)))
	}
	return messages, nil
}

const onlyPort = 1

// device returns the device that a request names. A port, if the request has one, must exist too.
func (h Host) device(r *request) (Device, error) {
	index, err := r.u32(attrDevIndex)
	if port, _ := r.u32(attrPortIndex); err == nil && (port == onlyPort || !r.has(attrPortIndex)) {
		for _, d := range h.Devices() {
			if d.Index == index {
				return d, nil
			}
		}
	}
	return Device{}, syscall.EINVAL
}

// eachDevice makes a handler that describes the device that is named or, in a dump, all of them.
func eachDevice(describe func(Host, Device) attrs) handler {
	return func(h Host, r *request) (bodies []attrs, err error) {
		devices := h.Devices()
		if !r.dump() {
			d, err := h.device(r)
			if err != nil {
				return nil, err
			}
			devices = []Device{d}
		}
		for _, d := range devices {
			bodies = append(bodies, describe(h, d))
		}
		return bodies, nil
	}
}

// named returns the attributes with which every message about the device begins.
func (d Device) named() attrs {
	return attrs{}.u32(attrDevIndex, d.Index).text(attrDevName, d.Verbs.Describe().Name)
}
