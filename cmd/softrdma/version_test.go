package main

import (
	"runtime"
	"runtime/debug"
	"testing"
)

func TestVersion(t *testing.T) {
	const platform = runtime.GOOS + "/" + runtime.GOARCH
	invoke(t, "--version").want(t, 0, "softrdma ", platform)

	for _, c := range []struct{ release, module, tags, cgo, want string }{
		{"", "(devel)", "", "1", "devel (go1.26.0, " + platform + ")"},
		{"", "", "", "0", "devel (go1.26.0, " + platform + ")"},
		{"", "v1.2.3", "ibverbs", "0", "v1.2.3 (go1.26.0, " + platform + ")"}, // the tag does nothing without cgo
		{"v2.0.0", "(devel)", "netgo,ibverbs", "1", "v2.0.0 (go1.26.0, " + platform + ", ibverbs)"},
	} {
		info := &debug.BuildInfo{GoVersion: "go1.26.0", Main: debug.Module{Version: c.module}, Settings: []debug.BuildSetting{
			{Key: "-tags", Value: c.tags}, {Key: "CGO_ENABLED", Value: c.cgo}, {Key: "GOOS", Value: "linux"},
		}}
		if got := describeBuild(c.release, info); got != "softrdma "+c.want {
			t.Errorf("got %q, want %q", got, "softrdma "+c.want)
		}
	}
}
