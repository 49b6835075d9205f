//go:build !linux

package udp

var openNative opener = openPortable
