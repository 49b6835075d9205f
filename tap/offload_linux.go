package tap

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// offloads are what the link asks of a TAP: runs of UDP packets, which Linux has from 6.2 on, and which need checksum offload.
const offloads = unix.TUN_F_CSUM | unix.TUN_F_USO4 | unix.TUN_F_USO6

// A vnetHeader is struct virtio_net_hdr. With offloads, one goes before each frame.
type vnetHeader struct {
	flags, kind                 uint8
	headersLen, segment         uint16
	checksumFrom, checksumField uint16
}

const vnetLen = int(unsafe.Sizeof(vnetHeader{}))

// enableOffloads reports whether a descriptor that was attached with IFF_VNET_HDR can carry runs.
func enableOffloads(fd int) bool {
	return unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, vnetLen) == nil && unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, offloads) == nil
}

// disableOffloads matters because offloads outlast the program that turned them on, and bring the next one unfinished frames.
func disableOffloads(fd int) { _ = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 0) }

// An offloaded is a descriptor that carries runs.
type offloaded struct {
	*descriptor
	header vnetHeader
	pieces [2 + maxRunPackets]unix.Iovec
}

func piece(b []byte) (v unix.Iovec) {
	v.Base = &b[0]
	v.SetLen(len(b))
	return v
}

// gather reads or writes the header, a frame and the pieces that follow those.
func (o *offloaded) gather(call uintptr, frame []byte, more int) (int, error) {
	o.pieces[0], o.pieces[1] = piece(unsafe.Slice(&o.header.flags, vnetLen)), piece(frame)
	n, _, errno := unix.RawSyscall(call, uintptr(o.fd), uintptr(unsafe.Pointer(&o.pieces)), uintptr(2+more))
	return o.result(max(int(n)-vnetLen, 0), errno)
}

func (o *offloaded) read(frame []byte) (n, segment int, err error) {
	if n, err = o.gather(unix.SYS_READV, frame, 0); n == 0 {
		return 0, 0, err
	}
	h := &o.header
	// The checksum of a frame from this host is unfinished. For UDP, zero says that there is none.
	if at := int(h.checksumFrom) + int(h.checksumField); h.flags&unix.VIRTIO_NET_HDR_F_NEEDS_CSUM != 0 && at+2 <= n {
		clear(frame[at : at+2])
	}
	if h.kind == unix.VIRTIO_NET_HDR_GSO_UDP_L4 {
		segment = int(h.segment)
	}
	return min(n, len(frame)), segment, nil
}

func (o *offloaded) write(frame []byte) error {
	o.header = vnetHeader{}
	_, err := o.gather(unix.SYS_WRITEV, frame, 0)
	return err
}

// writeRun sends a frame's headers, and then what each packet has after its own.
func (o *offloaded) writeRun(start []byte, packets [][]byte, headers int) error {
	const checksumField = 6 // in the UDP header
	o.header = vnetHeader{
		flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, kind: unix.VIRTIO_NET_HDR_GSO_UDP_L4,
		headersLen: uint16(len(start)), segment: uint16(len(packets[0]) - headers),
		checksumFrom: uint16(len(start) - udpLen), checksumField: checksumField,
	}
	for i, packet := range packets {
		o.pieces[2+i] = piece(packet[headers:])
	}
	_, err := o.gather(unix.SYS_WRITEV, start, len(packets))
	return err
}

func (o *offloaded) close(last func()) error {
	return o.descriptor.close(func() {
		last()
		disableOffloads(o.fd)
	})
}
