package tap

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

var ip = netip.MustParseAddr

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// roce returns a sealed SEND of n bytes.
func roce(src, dst netip.Addr, psn, n int) []byte {
	p := wire.Packet{IP: wire.IP{Src: src, Dst: dst, HopLimit: 64, ID: uint16(psn), SrcPort: 49152}, Payload: bytes.Repeat([]byte{byte(psn)}, n)}
	p.Opcode, p.PSN = wire.RCSendOnly, wire.PSN(psn)
	return p.Append(nil)
}

// checkError wants err to wrap cause, if that is given, and to say all the words.
func checkError(t testing.TB, err, cause error, words ...string) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) {
		t.Fatalf("got error %v, want one that wraps %v and says %q", err, cause, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

func checkSendError(t testing.TB, err error, dst netip.Addr, cause error, words ...string) {
	t.Helper()
	checkError(t, err, cause, words...)
	if e, ok := errors.AsType[*wire.SendError](err); !ok || e.Dst != dst {
		t.Errorf("error %q is not a SendError for %v", err, dst)
	}
}
