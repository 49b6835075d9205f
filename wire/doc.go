// Package wire holds the formats of RoCEv2 and the contract of a link that
// carries them.
//
// A RoCEv2 packet is an InfiniBand transport packet inside UDP:
//
//	IPv4 or IPv6 | UDP, port 4791 | BTH | extension headers | payload | pad | ICRC
//
// The [Opcode] in the BTH says which extension headers follow. A [Packet]
// holds all of them by value, so [Packet.Decode] and [Packet.Append] allocate
// nothing. The ICRC covers the IP header, which is why this package, and every
// [Link], deals in whole IP packets.
package wire
