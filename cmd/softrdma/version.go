package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// release is the version of a release's build, which sets it with the linker's -X.
var release string

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{GoVersion: runtime.Version()}
	}
	return describeBuild(release, info)
}

// describeBuild gives a line such as "softrdma v1.2.3 (go1.26.0, linux/amd64, ibverbs)". Outside
// a release, the version is the one that the go command took from the module or from git.
func describeBuild(release string, info *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	notes := []string{info.GoVersion, runtime.GOOS + "/" + runtime.GOARCH}
	if slices.Contains(strings.Split(settings["-tags"], ","), "ibverbs") && settings["CGO_ENABLED"] == "1" && settings["GOOS"] == "linux" {
		notes = append(notes, "ibverbs")
	}
	return fmt.Sprintf("softrdma %s (%s)", cmp.Or(release, strings.Trim(info.Main.Version, "()"), "devel"), strings.Join(notes, ", "))
}
