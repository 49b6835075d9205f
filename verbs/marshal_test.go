package verbs_test

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

func TestBinaryForms(t *testing.T) {
	remote := verbs.Remote{Addr: 0x0102030405060708, Key: 0x090a0b0c}
	b, err := remote.MarshalBinary()
	ok(t, err)
	equal(t, "a Remote", hex.EncodeToString(b), "0102030405060708090a0b0c")
	var got verbs.Remote
	ok(t, got.UnmarshalBinary(append(b, 0, 0)))
	equal(t, "the Remote read back", got, remote)
	for _, bad := range [][]byte{nil, b[:verbs.RemoteLen-1], append(b, 0, 1)} {
		if err := got.UnmarshalBinary(bad); !errors.Is(err, syscall.EINVAL) || got != remote {
			t.Errorf("%x gave %v and %v", bad, got, err)
		}
	}

	for want, end := range map[string]verbs.Endpoint{
		"00000000000000000000ffffc61200010000001100ffffff1000": {Addr: netip.MustParseAddr("198.18.0.1"), QPN: 17, PSN: 1<<24 - 1, MTU: 4096},
		"fd00001800000000000000000000000100000001000000000000": {Addr: netip.MustParseAddr("fd00:18::1"), QPN: 1},
		"0000000000000000000000000000000000000000000000000000": {},
	} {
		b, err := end.MarshalBinary()
		ok(t, err)
		equal(t, "an Endpoint", hex.EncodeToString(b), want)
		var got verbs.Endpoint
		ok(t, got.UnmarshalBinary(b))
		equal(t, "the Endpoint read back", got, end)
	}
	if _, err := (verbs.Endpoint{MTU: 1 << 16}).MarshalBinary(); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("an MTU that does not fit gave %v", err)
	}
}

func FuzzEndpoint(f *testing.F) {
	f.Add(make([]byte, verbs.EndpointLen))
	f.Fuzz(func(t *testing.T, b []byte) {
		var e verbs.Endpoint
		if e.UnmarshalBinary(b) != nil {
			return
		}
		if again, err := e.MarshalBinary(); err != nil || string(again) != string(b[:verbs.EndpointLen]) {
			t.Errorf("%x became %x (%v)", b, again, err)
		}
	})
}
