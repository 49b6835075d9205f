package netlink

import (
	"bytes"
	"encoding/binary"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/host/devfile"
)

const attrHeaderSize = 4

// attrs are encoded attributes. Each method returns them with one more at the end.
type attrs []byte

func (a attrs) bytes(kind attr, value []byte) attrs {
	a = binary.NativeEndian.AppendUint16(a, uint16(attrHeaderSize+len(value)))
	a = append(binary.NativeEndian.AppendUint16(a, uint16(kind)), value...)
	return append(a, make([]byte, aligned(len(value))-len(value))...)
}

func (a attrs) u8(kind attr, v uint8) attrs { return a.bytes(kind, []byte{v}) }
func (a attrs) u32(kind attr, v uint32) attrs {
	return a.bytes(kind, binary.NativeEndian.AppendUint32(nil, v))
}
func (a attrs) u64(kind attr, v uint64) attrs {
	return a.bytes(kind, binary.NativeEndian.AppendUint64(nil, v))
}
func (a attrs) text(kind attr, v string) attrs { return a.bytes(kind, append([]byte(v), 0)) }

func aligned(size int) int { return (size + 3) &^ 3 }

// A request is one message from a program.
type request struct {
	unix.NlMsghdr
	values map[attr][]byte
}

// parse reads a request's attributes. Like Linux, it ignores a tail that holds no whole attribute.
func parse(header unix.NlMsghdr, body []byte) *request {
	r := &request{header, map[attr][]byte{}}
	for len(body) >= attrHeaderSize {
		size, kind := int(binary.NativeEndian.Uint16(body)), binary.NativeEndian.Uint16(body[2:])
		if size < attrHeaderSize || size > len(body) {
			break
		}
		r.values[attr(kind&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER))] = body[attrHeaderSize:size]
		body = body[min(aligned(size), len(body)):]
	}
	return r
}

func (r *request) dump() bool { return r.Flags&unix.NLM_F_DUMP != 0 }

func (r *request) has(kind attr) bool { return r.values[kind] != nil }

// u32 returns an attribute that the request must have.
func (r *request) u32(kind attr) (uint32, error) {
	if len(r.values[kind]) < 4 {
		return 0, syscall.EINVAL
	}
	return binary.NativeEndian.Uint32(r.values[kind]), nil
}

func (r *request) text(kind attr) string {
	text, _, _ := bytes.Cut(r.values[kind], []byte{0})
	return string(text)
}

// portID is the address that the shim reports for every socket.
const portID = 4791

// reply returns a message that answers the request.
func (r *request) reply(kind, flags uint16, body []byte) []byte {
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags, Seq: r.Seq, Pid: portID}
	return slices.Concat(devfile.Encode(header), body)
}

// acknowledge returns the message that gives a request's errno, which may be 0.
func (r *request) acknowledge(errno syscall.Errno) []byte {
	return r.reply(unix.NLMSG_ERROR, unix.NLM_F_CAPPED, devfile.Encode(unix.NlMsgerr{Error: -int32(errno), Msg: r.NlMsghdr}))
}
