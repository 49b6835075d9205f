package main

import (
	"context"
	"io"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// A transcript is what one command line gave.
type transcript struct {
	status         int
	stdout, stderr string
}

// execute runs a command line in this process, whose signals it leaves alone.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return executeRoot(ctx, rootCommand(runtime.GOOS, func() {}), append([]string{}, args...), stdout, stderr)
}

func invoke(t *testing.T, args ...string) transcript {
	var stdout, stderr strings.Builder
	status := execute(t.Context(), args, &stdout, &stderr)
	return transcript{status, stdout.String(), stderr.String()}
}

// want checks the exit status, and that the two outputs together hold each text.
func (r transcript) want(t *testing.T, status int, texts ...string) {
	t.Helper()
	if r.status != status {
		t.Errorf("exit status %d, want %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			t.Errorf("the output lacks %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
}

func TestBadUsage(t *testing.T) {
	for line, text := range map[string]string{
		"dmeo":                          "demo",
		"frobnicate":                    "'softrdma --help'",
		"help dmeo":                     "demo",
		"demo now":                      "demo takes no arguments",
		"pingpong a b":                  "'softrdma pingpong --help'",
		"completion":                    "bash, zsh, fish or powershell",
		"completion csh":                "bash, zsh, fish or powershell",
		"demo --speed":                  "--help",
		"demo --fault dorp":             `"drop"`,
		"demo --pcap /no/such/folder/x": "/no/such/folder/x",
		"sim --seed 1 --jobs 2":         "--jobs is about many seeds",
		"sim --seed 1 --scenario x":     "give one of them",
		"sim --seed 1 --save --trace":   "--save needs a name",
		"agent --soft --device rxe0":    "leave out --soft",
		"pingpong --type xrc":           "rc, uc or ud",
		"pingpong -m 1000":              "--mtu",
		"pingpong -s 0":                 "--size",
		"pingpong --type ud -s 5000":    "lower --size",
		"pingpong --link-mtu 600":       "lower --mtu",
		"pingpong --addr nowhere":       "not an IP address",
		"pingpong --vlan 5":             "need --tap",
		"pingpong --tap tap0":           "needs --addr",
	} {
		t.Run(line, func(t *testing.T) { invoke(t, strings.Fields(line)...).want(t, exitUsage, text) })
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestLostOutputIsNoSuccess(t *testing.T) {
	for _, line := range []string{"--help", "--version", "demo", "sim --seeds 1", "sim --seed 1", "conform --list", "completion bash"} {
		var stderr strings.Builder
		status := execute(t.Context(), strings.Fields(line), fullDisk{}, &stderr)
		t.Run(line, func(t *testing.T) {
			transcript{status: status, stderr: stderr.String()}.want(t, exitUsage, syscall.ENOSPC.Error())
		})
	}
}

func TestLinuxOnlyCommandsSaySo(t *testing.T) {
	for _, goos := range []string{"darwin", "windows"} {
		for _, name := range linuxOnly {
			var stderr strings.Builder
			status := executeRoot(t.Context(), rootCommand(goos, func() {}), []string{name}, io.Discard, &stderr)
			transcript{status: status, stderr: stderr.String()}.want(t, exitUsage, name+" works on Linux only")
		}
	}
}
