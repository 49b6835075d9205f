//go:build !amd64

package wire

func maskedCRC(b []byte, m *mask) uint32 { return portableCRC(b, m) }

func multiply(a, b uint32) uint32 { return portableProduct(a, b) }
