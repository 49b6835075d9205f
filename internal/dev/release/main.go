// Release builds the archives of a release, and their checksums. In a checkout on Linux on x86-64,
// with a C compiler, libibverbs-dev and librdmacm-dev:
//
//	go run ./internal/dev/release [-version v1.2.3] [-out dist]
//
// One commit and one set of compilers always give the same bytes.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// A program is one build of cmd/softrdma.
type program struct{ name, tags, cgo string }

var (
	portable = program{name: "softrdma", cgo: "0"}
	ibverbs  = program{name: "softrdma-ibverbs", tags: "ibverbs", cgo: "1"}

	targets = []struct {
		arch     string
		programs []program
	}{
		{"amd64", []program{portable, ibverbs}},
		{"arm64", []program{portable}},
	}
)

// versionForm keeps a version fit for a file's name and for the linker's command line.
var versionForm = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+-]*$`)

// A release is a checkout at one version.
type release struct {
	root, version string
	date          time.Time
	work          string // a folder for the programs
}

func main() {
	version := flag.String("version", "", "the release's `name` (default: what git describe says)")
	out := flag.String("out", "dist", "write the archives to this `folder`")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("release: ")
	if flag.NArg() > 0 {
		log.Fatalf("unexpected %q: name a version with -version", flag.Arg(0))
	}
	if err := run(*version, *out); err != nil {
		log.Fatal(err)
	}
}

func run(version, out string) error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("%s links against this machine's libibverbs, so build on Linux on x86-64", ibverbs.name)
	}
	r, err := describe(version)
	if err != nil {
		return err
	}
	if r.work, err = os.MkdirTemp("", "softrdma-release-"); err != nil {
		return err
	}
	defer os.RemoveAll(r.work)

	var archives []file
	for _, target := range targets {
		archive, err := r.archive(target.arch, target.programs)
		if err != nil {
			return err
		}
		archives = append(archives, archive)
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	for _, f := range append(archives, checksums(archives)) {
		path := filepath.Join(out, f.name)
		if err := os.WriteFile(path, f.data, 0o666); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}

// describe finds the checkout and the date of its commit, and its version unless one is given.
func describe(version string) (*release, error) {
	root, err := output(exec.Command("git", "rev-parse", "--show-toplevel"))
	if err != nil {
		return nil, err
	}
	if version == "" {
		if version, err = output(exec.Command("git", "describe", "--tags", "--always", "--dirty")); err != nil {
			return nil, err
		}
	}
	if !versionForm.MatchString(version) {
		return nil, fmt.Errorf("%q is no version: give one such as -version v1.2.3", version)
	}
	date, err := output(exec.Command("git", "log", "-1", "--no-show-signature", "--format=%ct"))
	if err != nil {
		return nil, err
	}
	seconds, err := strconv.ParseInt(date, 10, 64)
	return &release{root: root, version: version, date: time.Unix(seconds, 0)}, err
}

func (r *release) archive(arch string, programs []program) (file, error) {
	files, err := manual(os.DirFS(r.root))
	if err != nil {
		return file{}, err
	}
	for _, p := range programs {
		built, err := r.build(arch, p)
		if err != nil {
			return file{}, err
		}
		licences, err := r.licences(built)
		if err != nil {
			return file{}, err
		}
		files = append(append(files, built), licences...)
	}
	return pack(fmt.Sprintf("softrdma-%s-linux-%s", r.version, arch), files, r.date)
}

func (r *release) build(arch string, p program) (file, error) {
	log.Printf("building %s %s for %s", p.name, r.version, arch)
	path := filepath.Join(r.work, p.name)
	cmd := r.goCommand("build", "-trimpath", "-buildvcs=false", "-tags", p.tags,
		"-ldflags", "-s -w -X main.release="+r.version, "-o", path, "./cmd/softrdma")
	// The oldest processors of each kind, whatever the builder's own settings ask for.
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED="+p.cgo)
	if _, err := output(cmd); err != nil {
		if p == ibverbs {
			err = fmt.Errorf("%w\n%s needs: apt-get install gcc libibverbs-dev librdmacm-dev", err, p.name)
		}
		return file{}, err
	}
	data, err := os.ReadFile(path)
	return file{name: p.name, data: data, executable: true}, err
}

func (r *release) goCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = r.root
	return cmd
}

// output returns what a command prints. Its complaints go to the user.
func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.Join(cmd.Args[:2], " "), err)
	}
	return strings.TrimSpace(string(out)), nil
}
