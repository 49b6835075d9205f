package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// A file has a name with forward slashes.
type file struct {
	name       string
	data       []byte
	executable bool
}

// manual returns the README and all that is under docs.
func manual(root fs.FS) (files []file, err error) {
	add := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, name)
		files = append(files, file{name: name, data: data})
		return err
	}
	err = errors.Join(fs.WalkDir(root, "README.md", add), fs.WalkDir(root, "docs", add))
	return files, err
}

// pack makes folder.tar.gz, which unpacks into that folder. It takes each name once, and nothing
// from the machine: no owner, no time and no order.
func pack(folder string, files []file, date time.Time) (file, error) {
	slices.SortStableFunc(files, func(a, b file) int { return strings.Compare(a.name, b.name) })
	files = slices.CompactFunc(files, func(a, b file) bool { return a.name == b.name })

	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zip)
	for _, f := range files {
		header := &tar.Header{Name: folder + "/" + f.name, Size: int64(len(f.data)), Mode: 0o644, ModTime: date}
		if f.executable {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return file{}, err
		}
		if _, err := archive.Write(f.data); err != nil {
			return file{}, err
		}
	}
	err := errors.Join(archive.Close(), zip.Close())
	return file{name: folder + ".tar.gz", data: packed.Bytes()}, err
}

// checksums returns the file that "sha256sum --check" reads.
func checksums(files []file) file {
	sums := file{name: "SHA256SUMS"}
	for _, f := range files {
		sums.data = fmt.Appendf(sums.data, "%x  %s\n", sha256.Sum256(f.data), f.name)
	}
	return sums
}
