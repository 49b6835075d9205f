package tap

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/base/inside"
)

func openOnSocket(t *testing.T, addr string) *Link {
	t.Helper()
	l, err := OpenSocket("cable", Config{Addrs: prefixes(addr)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// pump reads both links until done, and returns what the first has received.
func pump(t *testing.T, first, second *Link, done func(got [][]byte) bool) (got [][]byte) {
	t.Helper()
	batch := make([][]byte, 16)
	for end := time.Now().Add(30 * time.Second); !done(got); first.Wait(time.Millisecond) {
		if second != nil {
			_, _ = second.Receive(batch)
		}
		n, err := first.Receive(batch)
		if err != nil || time.Now().After(end) {
			t.Fatalf("after %d packets: %v", len(got), err)
		}
		for _, packet := range batch[:n] {
			got = append(got, slices.Clone(packet))
		}
	}
	return got
}

func exchangeOnSocket(t *testing.T, from, to *Link, count int) {
	t.Helper()
	var sent [][]byte
	for psn := range count {
		sent = append(sent, roce(from.Info().Addrs[0], to.Info().Addrs[0], psn, 1024-psn%2*1024))
	}
	_ = from.Send(sent) // it may have old news
	if got := pump(t, to, from, func(got [][]byte) bool { return len(got) >= count }); !slices.EqualFunc(got, sent, bytes.Equal) {
		t.Error("the packets changed on the way")
	}
}

func TestEitherEndOfASocketMayComeAndGo(t *testing.T) {
	t.Chdir(t.TempDir())
	listener := openOnSocket(t, "198.18.0.1/24")
	caller := openOnSocket(t, "198.18.0.2/24")
	exchangeOnSocket(t, listener, caller, 1)
	exchangeOnSocket(t, caller, listener, 2000) // more than the socket holds
	caller.Close()
	caller = openOnSocket(t, "198.18.0.3/24")
	exchangeOnSocket(t, caller, listener, 1)
	listener.Close()
	if _, err := os.Lstat("cable"); err == nil {
		t.Error("the listener left its socket behind")
	}
	exchangeOnSocket(t, openOnSocket(t, "198.18.0.4/24"), caller, 1)
}

func TestASocketThatCannotBeUsed(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("notes", []byte("mine"), 0o644); err != nil {
		t.Fatal(err)
	}
	for path, cause := range map[string]error{"notes": syscall.ENOTSOCK, "no/folder": syscall.ENOENT, strings.Repeat("x", 108): syscall.EINVAL} {
		_, err := OpenSocket(path, Config{Addrs: prefixes("198.18.0.1/24")})
		checkError(t, err, cause, path)
	}
	left, err := net.ListenUnix("unix", &net.UnixAddr{Name: "cable"})
	if err != nil {
		t.Fatal(err)
	}
	left.SetUnlinkOnClose(false)
	left.Close()
	l := openOnSocket(t, "198.18.0.1/24")
	_ = l.Send([][]byte{roce(ip("198.18.0.1"), ip("198.18.0.2"), 0, 0)})
	pump(t, l, nil, func([][]byte) bool { err = l.Send(nil); return err != nil })
	checkError(t, err, syscall.ENETDOWN, "nothing is at the other end of the socket cable")
}

// The other end is as a simple FPGA: it knows no ARP, appends an FCS, and makes mistakes.
func TestASocketAsASimulatorUsesIt(t *testing.T) {
	t.Chdir(t.TempDir())
	l := openOnSocket(t, "198.18.0.2/24")
	var said []string
	*inside.Of(l) = func(sentence func() string) { said = append(said, sentence()) }
	conn, err := net.Dial("unix", "cable")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	packet := roce(peer4, own4, 0, 8)
	frame := slices.Concat(l.Info().MAC, peerMAC[:], []byte{8, 0}, packet, []byte("FCS!"))
	mistakes := []struct {
		at   int
		want string
	}{{5, "the device's is " + l.Info().MAC.String()}, {12, "EtherType is 0x0a00"}, {33, "destination is 198.18.0.0"}, {37, "port is 4789"}, {len(frame) - 1, ""}}
	for _, m := range mistakes {
		wrong := slices.Clone(frame)
		wrong[m.at] ^= 2
		_, _ = conn.Write(append(be.AppendUint32(nil, uint32(len(wrong))), wrong...))
	}
	if got := pump(t, l, nil, func(got [][]byte) bool { return len(got) > 0 }); !bytes.Equal(got[0], packet) || len(said) != 4 {
		t.Fatalf("got %x after %q", got, said)
	}
	for i, sentence := range said {
		if !strings.Contains(sentence, mistakes[i].want) {
			t.Errorf("%q lacks %q", sentence, mistakes[i].want)
		}
	}

	reply := roce(own4, peer4, 0, 8)
	_ = l.Send([][]byte{reply})
	arrived := make([]byte, 2*lengthLen+minFrame+untaggedLen+len(reply)) // after the padded announcement
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	if _, err := io.ReadFull(conn, arrived); err != nil || !bytes.HasSuffix(arrived, slices.Concat(peerMAC[:], l.Info().MAC, []byte{8, 0}, reply)) {
		t.Errorf("the answer is %x, %v", arrived, err)
	}
	_, _ = conn.Write(binary.LittleEndian.AppendUint32(nil, 60))
	if pump(t, l, nil, func([][]byte) bool { return len(said) > 4 }); !strings.Contains(said[4], "big-endian") {
		t.Errorf("a length in the wrong byte order drew %q", said[4])
	}
}
