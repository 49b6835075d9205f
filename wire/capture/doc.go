// Package capture reads and writes packet captures, and teaches gopacket RoCE.
//
// A [Writer] records what a device sends and receives, as pcapng that Wireshark
// opens. Give it to a device as its [wire.Recorder].
package capture
