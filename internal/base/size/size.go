// Package size holds the sizes on the wire that several layers need and package wire does not export.
package size

import "math/bits"

// EthernetFraming is the bytes that Ethernet adds to an IP packet: preamble, header, checksum and gap.
const EthernetFraming = 38

const minMTU, maxMTUCode = 256, 5

// MTUCode returns the code that the CM and libibverbs have for a path MTU: 1 for 256 bytes, up to 5 for 4096.
func MTUCode(bytes int) uint8 { return uint8(bits.Len(uint(bytes / minMTU))) }

// MTUBytes is the inverse of [MTUCode]. It returns 0 for a code that means nothing.
func MTUBytes(code uint8) int {
	if code < 1 || code > maxMTUCode {
		return 0
	}
	return minMTU << (code - 1)
}
