package verbs_test

import (
	"bytes"
	"encoding/gob"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/verbs"
)

func TestBinaryForms(t *testing.T) {
	remote := verbs.Remote{Addr: 0x0102030405060708, Key: 0x090a0b0c}
	b, err := remote.AppendBinary(nil)
	ok(t, err)
	equal(t, "a Remote", hex.EncodeToString(b), "0102030405060708090a0b0c")
	got, err := verbs.ParseRemote(append(b, 0, 0))
	ok(t, err)
	equal(t, "the Remote read back", got, remote)
	for _, bad := range [][]byte{nil, b[:verbs.RemoteLen-1], append(b, 0, 1)} {
		if got, err := verbs.ParseRemote(bad); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%x gave %v and %v", bad, got, err)
		}
	}

	for want, end := range map[string]verbs.Endpoint{
		"00000000000000000000ffffc61200010000001100ffffff1000": {Addr: netip.MustParseAddr("198.18.0.1"), QPN: 17, PSN: 1<<24 - 1, MTU: 4096},
		"fd00001800000000000000000000000100000001000000000000": {Addr: netip.MustParseAddr("fd00:18::1"), QPN: 1},
		"0000000000000000000000000000000000000000000000000000": {},
	} {
		b, err := end.AppendBinary(nil)
		ok(t, err)
		equal(t, "an Endpoint", hex.EncodeToString(b), want)
		got, err := verbs.ParseEndpoint(b)
		ok(t, err)
		equal(t, "the Endpoint read back", got, end)
	}
	if _, err := (verbs.Endpoint{MTU: 1 << 16}).AppendBinary(nil); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("an MTU that does not fit gave %v", err)
	}
}

// The forms are those that the first release wrote. Programs store them, and send them to peers that run other releases.
func TestGobAndJSONKeepTheirForms(t *testing.T) {
	type named struct {
		Peer  verbs.Endpoint
		Place verbs.Remote
	}
	type withRemote struct {
		verbs.Remote
		Size int
	}
	type withEndpoint struct {
		verbs.Endpoint
		Rank int
	}
	remote := verbs.Remote{Addr: 1, Key: 2}
	end := verbs.Endpoint{Addr: netip.MustParseAddr("198.18.0.1"), QPN: 3, PSN: 4, MTU: 1024}
	keepsForms(t, named{end, remote}, `{"Peer":{"Addr":"198.18.0.1","QPN":3,"PSN":4,"MTU":1024},"Place":{"Addr":1,"Key":2}}`,
		"237f030101014201ff8000010201045065657201ff82000105506c61636501ff8600000038ff8103010108456e64706f696e7401ff8200010401044164647201ff84"+
			"00010351504e010600010350534e01060001034d5455010400000010ff83060101044164647201ff8400000025ff850301010652656d6f746501ff860001020104"+
			"4164647201060001034b6579010600000019ff80010104c61200010103010401fe08000001010101020000")
	keepsForms(t, withRemote{remote, 5}, `{"Addr":1,"Key":2,"Size":5}`,
		"24ff87030101014101ff88000102010652656d6f746501ff8600010453697a65010400000025ff850301010652656d6f746501ff8600010201044164647201060001"+
			"034b657901060000000bff88010101010200010a00")
	keepsForms(t, withEndpoint{end, 5}, `{"Addr":"198.18.0.1","QPN":3,"PSN":4,"MTU":1024,"Rank":5}`,
		"26ff89030101014301ff8a0001020108456e64706f696e7401ff8200010452616e6b010400000038ff8103010108456e64706f696e7401ff820001040104416464"+
			"7201ff8400010351504e010600010350534e01060001034d5455010400000010ff83060101044164647201ff8400000015ff8a010104c61200010103010401fe08"+
			"0000010a00")
}

// keepsForms compares gobs by what they decode to, since the numbers of their types depend on what the process has encoded before.
func keepsForms[T comparable](t *testing.T, value T, wantJSON, oldGob string) {
	t.Helper()
	text, err := json.Marshal(value)
	ok(t, err)
	equal(t, "the JSON", string(text), wantJSON)
	old, err := hex.DecodeString(oldGob)
	ok(t, err)
	var fresh bytes.Buffer
	ok(t, gob.NewEncoder(&fresh).Encode(value))
	for what, b := range map[string][]byte{"the first release's gob": old, "a new gob": fresh.Bytes()} {
		var got T
		ok(t, gob.NewDecoder(bytes.NewReader(b)).Decode(&got))
		equal(t, what, got, value)
	}
}

func FuzzEndpoint(f *testing.F) {
	f.Add(make([]byte, verbs.EndpointLen))
	f.Fuzz(func(t *testing.T, b []byte) {
		e, err := verbs.ParseEndpoint(b)
		if err != nil {
			return
		}
		if again, err := e.AppendBinary(nil); err != nil || string(again) != string(b[:verbs.EndpointLen]) {
			t.Errorf("%x became %x (%v)", b, again, err)
		}
	})
}
