package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAnArchiveHoldsProgramManualAndLicences(t *testing.T) {
	checkout := fstest.MapFS{
		"README.md": {Data: []byte("first")}, "docs/a.md": {Data: []byte("a")}, "docs/figures/b.svg": {Data: []byte("b")}, "go.mod": {},
	}
	terms := must(licencesIn(fstest.MapFS{"LICENSE.txt": {Data: []byte("terms")}, "lib.go": {}}, "example.com/lib"))
	files := slices.Concat(must(manual(checkout)), terms, []file{{name: "softrdma", data: []byte("code"), executable: true}}, terms)
	date := time.Unix(1e9, 0)
	packed := must(pack("top", slices.Clone(files), date))

	var got []string
	archive := tar.NewReader(must(gzip.NewReader(bytes.NewReader(packed.data))))
	for h, err := archive.Next(); err != io.EOF; h, err = archive.Next() {
		if must(h, err).Uid != 0 || !h.ModTime.Equal(date) {
			t.Errorf("%s has the owner %d and the date %v", h.Name, h.Uid, h.ModTime)
		}
		got = append(got, fmt.Sprintf("%o %s %s", h.Mode, h.Name, must(io.ReadAll(archive))))
	}
	want := []string{
		"644 top/README.md first", "644 top/docs/a.md a", "644 top/docs/figures/b.svg b",
		"644 top/licences/example.com/lib/LICENSE.txt terms", "755 top/softrdma code",
	}
	if packed.name != "top.tar.gz" || !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", packed.name, got, want)
	}
	slices.Reverse(files)
	if !bytes.Equal(must(pack("top", files, date)).data, packed.data) {
		t.Error("the order of the files changes the archive")
	}
}

func TestChecksumsAreThoseOfSha256sum(t *testing.T) {
	const want = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  a.tar.gz\n" // FIPS 180's example
	if got := checksums([]file{{name: "a.tar.gz", data: []byte("abc")}}); string(got.data) != want {
		t.Errorf("got %q, want %q", got.data, want)
	}
}

func TestWhatIsMissingStopsARelease(t *testing.T) {
	if _, err := manual(fstest.MapFS{"README.md": {}}); err == nil || !strings.Contains(err.Error(), "docs") {
		t.Errorf("with no docs: %v", err)
	}
	if _, err := licencesIn(fstest.MapFS{"lib.go": {}}, "example.com/lib"); err == nil || !strings.Contains(err.Error(), "example.com/lib") {
		t.Errorf("with no licence: %v", err)
	}
}
