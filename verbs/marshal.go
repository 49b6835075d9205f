package verbs

import (
	"encoding/binary"
	"net/netip"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// The lengths of the binary forms, which are big-endian and will never change.
const (
	// RemoteLen covers the address in 8 bytes and the key in 4.
	RemoteLen = 12
	// EndpointLen covers the address as a GID in 16 bytes, the QPN and the PSN in 4 each, and the MTU in 2.
	EndpointLen = 26
)

// AppendBinary appends [RemoteLen] bytes to send to a peer, which reads them with [ParseRemote]. It never fails.
//
// A Remote has no MarshalBinary, because encoding/gob would use that method in place
// of the fields, also for a struct that embeds a Remote and has other fields.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, r.Addr), r.Key), nil
}

// ParseRemote reads what [Remote.AppendBinary] made. Zeros may follow, as they do in a connection's private data.
func ParseRemote(b []byte) (Remote, error) {
	if err := checkLength("a Remote", b, RemoteLen); err != nil {
		return Remote{}, err
	}
	return Remote{Addr: binary.BigEndian.Uint64(b), Key: binary.BigEndian.Uint32(b[8:])}, nil
}

// AppendBinary appends [EndpointLen] bytes to send to a peer, which reads them with [ParseEndpoint].
// An address loses its zone, which means nothing to a peer.
//
// An Endpoint has no MarshalBinary, for the reason that [Remote.AppendBinary] gives.
func (e Endpoint) AppendBinary(b []byte) ([]byte, error) {
	if err := e.check(); err != nil {
		return b, err
	}
	gid := e.Addr.As16()
	b = binary.BigEndian.AppendUint32(append(b, gid[:]...), e.QPN)
	b = binary.BigEndian.AppendUint32(b, uint32(e.PSN))
	return binary.BigEndian.AppendUint16(b, uint16(e.MTU)), nil
}

// ParseEndpoint reads what [Endpoint.AppendBinary] made. Zeros may follow, as they do in a connection's private data.
func ParseEndpoint(b []byte) (Endpoint, error) {
	if err := checkLength("an Endpoint", b, EndpointLen); err != nil {
		return Endpoint{}, err
	}
	e := Endpoint{QPN: binary.BigEndian.Uint32(b[16:]), PSN: wire.PSN(binary.BigEndian.Uint32(b[20:])), MTU: int(binary.BigEndian.Uint16(b[24:]))}
	if gid := [16]byte(b); gid != [16]byte{} {
		e.Addr = netip.AddrFrom16(gid).Unmap()
	}
	if err := e.check(); err != nil {
		return Endpoint{}, err
	}
	return e, nil
}

func (e Endpoint) check() error {
	if e.QPN > wire.MulticastQPN || e.PSN > wire.MaxPSN || e.MTU < 0 || e.MTU > wire.MaxMTU {
		return refusal.Invalid("QPN %#06x, PSN %d and MTU %d make no Endpoint: the first two have 24 bits, and an MTU is at most %d",
			e.QPN, uint32(e.PSN), e.MTU, wire.MaxMTU)
	}
	return nil
}

func checkLength(what string, b []byte, want int) error {
	if len(b) < want {
		return refusal.Invalid("%s takes %d bytes, and there are only %d: pass all that AppendBinary made", what, want, len(b))
	}
	for _, c := range b[want:] {
		if c != 0 {
			return refusal.Invalid("%s takes %d bytes, and other data follows it here: pass only the first %[2]d of the %[3]d", what, want, len(b))
		}
	}
	return nil
}
