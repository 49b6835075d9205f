// Package capture reads and writes packet captures, and teaches gopacket RoCE.
//
// A [Writer] records what a device sends and receives, as pcapng that Wireshark
// opens. Give it to a device as its [wire.Recorder].
//
// A [Reader] takes pcap and pcapng, in either byte order and with or without
// gzip, and files that cat has joined. Unlike gopacket's readers it returns packet comments, keeps all 16 bits
// of a link type, returns the packets of every interface, and never allocates
// a length that a file claims.
//
// Importing the package registers the [RoCE] layer for UDP port 4791 and the
// [GRH] layer for RoCEv1's EtherType, so gopacket.NewPacket decodes them, and
// the [CM] messages that they carry. All three can be serialised too.
package capture
