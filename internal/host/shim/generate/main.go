// Generate builds the shim's libraries, in lib, from the source in src. The
// same compiler always gives the same bytes.
package main

import (
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// compilers names the compiler for each architecture.
var compilers = map[string]string{"amd64": "x86_64-linux-gnu-gcc", "arm64": "aarch64-linux-gnu-gcc"}

var flags = []string{
	"-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers",
	"-shared", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-nostdlib", "-s",
	"-Wl,--build-id=none,-Bsymbolic-functions,-z,now,--hash-style=both,--no-as-needed,-z,noexecstack,-z,norelro,-z,noseparate-code",
}

// archFlags keeps arm64's atomics out of libgcc.
var archFlags = map[string][]string{"arm64": {"-mno-outline-atomics"}}

// variants holds the ends of the libraries' names. Only the second has the files check_*.c.
var variants = []string{"", "-check"}

func main() {
	for arch := range compilers {
		for _, variant := range variants {
			if err := build("src", arch, variant); err != nil {
				log.Fatal(err)
			}
		}
	}
}

// digest identifies the source and the flags. Each library holds it.
func digest(src string) (string, error) {
	files, err := filepath.Glob(filepath.Join(src, "*.[ch]"))
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, flags, archFlags)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		hash.Write(text)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// build links against empty stand-ins for glibc. The library then names no
// symbol versions, and loads under any release.
func build(src, arch, variant string) error {
	output := filepath.Join("lib", arch+variant+".so")
	sum, err := digest(src)
	if err != nil {
		return err
	}
	sources, err := filepath.Glob(filepath.Join(src, "*.c"))
	if err != nil {
		return err
	}
	if variant == "" {
		sources = slices.DeleteFunc(sources, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "check_") })
	} else {
		sources = append(sources, "-DCHECK")
	}
	stubs, err := os.MkdirTemp("", "shim")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stubs)
	args := append([]string{"-o", output, `-DSOURCE_DIGEST="` + sum + `"`}, flags...)
	args = append(append(args, archFlags[arch]...), sources...)
	for _, name := range []string{"libc.so.6", "libdl.so.2"} {
		stub := filepath.Join(stubs, name)
		if err := compile(arch, "-shared", "-nostdlib", "-Wl,-soname,"+name, "-o", stub, "-xc", os.DevNull); err != nil {
			return err
		}
		args = append(args, stub)
	}
	if err := compile(arch, args...); err != nil {
		return err
	}
	return os.Chmod(output, 0o644)
}

func compile(arch string, args ...string) error {
	if output, err := exec.Command(compilers[arch], args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", compilers[arch], err, output)
	}
	return nil
}
