package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	seriesPattern = regexp.MustCompile(`^\d+\.\d+$`)
	suitePattern  = regexp.MustCompile(`^((old)?stable|testing|unstable|sid|experimental|bookworm|trixie|forky|duke)(-backports)?$`)
)

// otherSuites are searched, in this order, for a series that the host's own lists lack.
var otherSuites = []string{"unstable", "experimental", "testing", "stable-backports", "stable", "oldstable"}

// debianKernel returns the kernel that was the newest of a series or of a suite when the cache was filled.
func debianKernel(ctx context.Context, name string, progress io.Writer) (kernel, error) {
	return cachedKernel(ctx, name, func(dir string) error {
		work := filepath.Join(dir, "apt")
		defer os.RemoveAll(work)
		series, suites := name, append([]string{hostSuites}, otherSuites...)
		if suitePattern.MatchString(name) {
			series, suites = "", []string{name}
		}
		for _, suite := range suites {
			a, err := openArchive(ctx, suite, work, progress)
			if err != nil {
				return err
			}
			names, err := aptCache.filter(ctx, nil, a.args("pkgnames", "linux-")...)
			if err != nil {
				return missing("a kernel: name one, since Debian's cannot be fetched here (%v)", err)
			}
			if packages := newestPackages(strings.Fields(string(names)), series); packages != nil {
				fmt.Fprintf(progress, "fetching %s into %s\n", strings.Join(packages, " and "), filepath.Dir(dir))
				debs, err := a.download(ctx, packages)
				if err != nil {
					return err
				}
				return unpack(ctx, dir, debs...)
			}
		}
		return missing("Debian's package of Linux %s, and no current suite has one: name another kernel, or a .deb file from snapshot.debian.org", name)
	})
}

// An archive is apt with the lists of one suite. They are kept in a folder of the lab's, so the host's apt never sees them.
type archive struct {
	dir     string
	options []string
}

// hostSuites stands for whatever the host's apt is set up with.
const hostSuites = ""

const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

const aptSettings = `#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Pre-Invoke;
#clear APT::Default-Release;
#clear Acquire::IndexTargets::deb::DEP-11;
APT::Update::Error-Mode "any";
Acquire::Languages "none";
`

func openArchive(ctx context.Context, suite, dir string, progress io.Writer) (*archive, error) {
	a := &archive{dir: dir}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755)); err != nil || suite == hostSuites {
		return a, err
	}
	if !exists(keyring) {
		return nil, missing("Debian's keys, to check a kernel from %s: apt-get install debian-archive-keyring", suite)
	}
	source := fmt.Sprintf("deb [arch=amd64 signed-by=%s] %s %s main\n", keyring, mirror(ctx), suite)
	for name, text := range map[string]string{"sources.list": source, "apt.conf": aptSettings, "empty": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return nil, err
		}
	}
	a.options = []string{"-c", filepath.Join(dir, "apt.conf")}
	for _, setting := range [][2]string{
		{"Etc::SourceList", "sources.list"}, {"Etc::SourceParts", "lists/partial"}, {"Etc::Preferences", "empty"},
		{"Etc::PreferencesParts", "lists/partial"}, {"State::Lists", "lists"}, {"State::Status", "empty"}, {"Cache", ""},
	} {
		a.options = append(a.options, "-o", "Dir::"+setting[0]+"="+filepath.Join(dir, setting[1]))
	}
	fmt.Fprintf(progress, "looking for the kernel in Debian's %s\n", suite)
	if _, err := aptGet.filter(ctx, nil, a.args("update", "-qq")...); err != nil {
		return nil, missing("the list of Debian's %s: check the network, or set SOFTRDMA_LAB_MIRROR (%v)", suite, err)
	}
	return a, nil
}

// mirror prefers the mirror of Debian that the host already uses.
func mirror(ctx context.Context) string {
	used, _ := aptGet.filter(ctx, nil, "indextargets", "--format", "$(REPO_URI)", "Label: Debian") // none on another distribution
	first, _, _ := strings.Cut(string(used), "\n")
	return cmp.Or(os.Getenv("SOFTRDMA_LAB_MIRROR"), first, "http://deb.debian.org/debian")
}

func (a *archive) args(args ...string) []string { return slices.Concat(a.options, args) }

// download returns the packages' files.
func (a *archive) download(ctx context.Context, packages []string) (debs []string, err error) {
	cmd, err := aptGet.command(ctx, append(a.args("download", "-qq"), packages...)...)
	if err != nil {
		return nil, err
	}
	cmd.Dir = a.dir
	if _, err := output(cmd); err != nil {
		return nil, missing("the package %s: run apt-get update and try again (%v)", packages[0], err)
	}
	files, err := os.ReadDir(a.dir)
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".deb") {
			debs = append(debs, filepath.Join(a.dir, file.Name()))
		}
	}
	return debs, err
}

// plainImage matches the ordinary kernels, and not the cloud, real-time or debug ones. It gives the release and the series.
var plainImage = regexp.MustCompile(`^linux-image-((\d+\.\d+)[\d.]*(?:-\d+|-rc\d+|\+deb[\d.+]+|\+bpo)?-amd64)$`)

// newestPackages returns the packages that hold the newest kernel of a series, or of any if that is "".
// From 6.19 on, linux-image is empty and depends on one package for the image and one for the modules.
func newestPackages(names []string, series string) []string {
	newest := ""
	for _, name := range names {
		m := plainImage.FindStringSubmatch(name)
		if m != nil && (series == "" || m[2] == series) && slices.Compare(numbersIn(m[1]), numbersIn(newest)) > 0 {
			newest = m[1]
		}
	}
	switch {
	case newest == "":
		return nil
	case slices.Contains(names, "linux-binary-"+newest):
		return []string{"linux-binary-" + newest, "linux-modules-" + newest}
	}
	return []string{"linux-image-" + newest}
}

func numbersIn(release string) (numbers []int) {
	release = strings.Replace(strings.TrimSuffix(release, "-amd64"), "-rc", ".0.", 1) // 7.3-rc7 comes before 7.3.1
	for digits := range strings.FieldsFuncSeq(release, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		numbers = append(numbers, n)
	}
	return numbers
}

// splitFile matches the file of one part of a split kernel, and gives the release with the version.
var splitFile = regexp.MustCompile(`^linux-(?:image|binary|binary-unsigned|modules)-(\d.*\.deb)$`)

// withSiblings returns the files of a split kernel that lie beside one of them, or else the file alone.
func withSiblings(deb string) []string {
	dir, name := filepath.Split(deb)
	if m := splitFile.FindStringSubmatch(name); m != nil {
		for _, image := range []string{"linux-binary-", "linux-binary-unsigned-"} {
			if parts := []string{dir + image + m[1], dir + "linux-modules-" + m[1]}; exists(parts[0]) && exists(parts[1]) {
				return parts
			}
		}
	}
	return []string{deb}
}
