package nic

import (
	"slices"

	"github.com/softrdma/softrdma/wire"
)

// showClearDF corrects the header of a refused packet for the capture. A link that hides the IPv4 ID
// hides the DF flag too, and has assumed that it is set. If the ICRC is right with the flag clear, the
// sender left it clear. Such a packet is still refused: solving for the flag too would let some flipped bits pass.
func showClearDF(packet []byte) {
	var ip wire.IP
	payload, err := ip.DecodeIP(packet)
	if err != nil || !ip.Dst.Is4() || ip.MayFragment {
		return
	}
	ip.MayFragment = true
	if sent := slices.Concat(ip.AppendIP(nil, len(payload)), payload); wire.RecoverID(sent) {
		copy(packet, sent)
	}
}
