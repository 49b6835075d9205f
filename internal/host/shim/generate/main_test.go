package main

import (
	"bytes"
	"os"
	"testing"
)

func TestLibrariesAreFresh(t *testing.T) {
	sum, err := digest("../src")
	if err != nil {
		t.Fatal(err)
	}
	for arch := range compilers {
		for _, variant := range variants {
			library, err := os.ReadFile("../lib/" + arch + variant + ".so")
			if err != nil {
				t.Fatal(err)
			}
			if !bytes.Contains(library, []byte(sum)) {
				t.Errorf("lib/%s.so was built from other source: run go generate ./internal/host/shim", arch+variant)
			}
		}
	}
}
