//go:build !amd64

package wire

func maskedCRC(b []byte, m *mask) uint32 { return portableCRC(b, m) }
