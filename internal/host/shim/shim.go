// Package shim holds the C library that "softrdma run" preloads into programs,
// built in advance so that installing softrdma needs no C compiler, and the Go
// side of its protocol.
//
// After a change in src, run "go generate". That needs GCC and glibc's headers
// for both architectures, and libibverbs' headers.
package shim

import (
	"bytes"
	"embed"
	"fmt"
)

//go:generate go run ./generate

//go:embed lib/*.so
var libraries embed.FS

// MaxFolder is the length of the longest folder name that a library can hold.
const MaxFolder = 95

const folderMark = "@SOFTRDMA_FOLDER@"

// Library returns the library for an architecture, tied to one run's folder. The one for --check
// has more hooks, among them those on free and munmap.
func Library(goarch, folder string, check bool) ([]byte, error) {
	name := goarch
	if check {
		name += "-check"
	}
	library, err := libraries.ReadFile("lib/" + name + ".so")
	if err != nil {
		return nil, fmt.Errorf("softrdma run supports amd64 and arm64, not %s", goarch)
	}
	if len(folder) > MaxFolder {
		return nil, fmt.Errorf("the folder name %q is longer than %d bytes", folder, MaxFolder)
	}
	before, _, _ := bytes.Cut(library, []byte(folderMark))
	copy(library[len(before):], folder+"\x00")
	return library, nil
}
