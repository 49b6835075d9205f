package supervisor

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAKnownNeighbourIsFoundWithoutAListing(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var runs [2]*neighbours
	for i := range runs {
		f, err := newFolder()
		if err != nil {
			t.Fatal(err)
		}
		defer f.remove()
		runs[i] = newNeighbours(f, netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)}))
	}
	const space = 0xffff // which no real run has
	client, server := runs[0], runs[1]
	find := func(port uint16, want ...netip.Addr) {
		t.Helper()
		if got := client.Find(space, port); !slices.Equal(got, want) {
			t.Errorf("port %d is at %v, want %v", port, got, want)
		}
	}
	find(1)
	server.Advertise(space, 1, true)
	later := filepath.Join(os.TempDir(), folderPrefix+"later")
	if err := os.Mkdir(later, 0o700); err != nil {
		t.Fatal(err)
	}
	find(1, server.addr)
	if slices.Contains(knownFolders(), later) {
		t.Error("TMPDIR was listed again")
	}
	server.Advertise(space, 1, false)
	find(1)
	if !slices.Contains(knownFolders(), later) {
		t.Error("a search that failed did not look for new runs")
	}
}
