package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestCompletion(t *testing.T) {
	const files, none, folders = cobra.ShellCompDirectiveDefault, cobra.ShellCompDirectiveNoFileComp, cobra.ShellCompDirectiveFilterDirs
	const fixed = none | cobra.ShellCompDirectiveKeepOrder
	for _, c := range []struct {
		typed, offered string
		directive      cobra.ShellCompDirective
	}{
		{"an", "analyze", none},
		{"help de", "demo", none},
		{"completion ", "bash zsh fish powershell", none},
		{"analyze ", "", files},
		{"analyze --st", "--strict", none},
		{"demo ", "", none},
		{"demo --pcap ", "", files},
		{"demo --seed ", "", none},
		{"pingpong --type ", "rc uc ud", fixed},
		{"pingpong -m ", "256 512 1024 2048 4096", fixed},
		{"conform --target ", "self rxe", fixed},
		{"lab --share ", "", folders},
		{"lab --kernel ", "6.1 6.12", files},
		{"run -- ./", "", files},
	} {
		answer := invoke(t, append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(c.typed, " ")...)...)
		want := strings.TrimSpace(fmt.Sprint(c.offered, " :", int(c.directive)))
		if got := strings.Join(strings.Fields(answer.stdout), " "); got != want {
			t.Errorf("%q completes as %q, want %q", c.typed, got, want)
		}
	}
	for _, shell := range completionCommand().ValidArgs {
		invoke(t, "completion", shell).want(t, 0, shell+" completion", cobra.ShellCompRequestCmd)
	}
}
