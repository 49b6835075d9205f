package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestSimSweeps(t *testing.T) {
	invoke(t, "sim", "--seeds", "20", "--from", "100").want(t, 0, "20 of 20 seeds passed", "digest")
}

func TestSimReplaysToTheSameBytes(t *testing.T) {
	in := func(dir string) func(string) string {
		return func(name string) string { return filepath.Join(dir, name) }
	}(t.TempDir())
	invoke(t, "sim", "--seed", "7", "--pcap", in("1"), "--save", in("saved")).want(t, 0, "passed")
	invoke(t, "sim", "--scenario", in("saved"), "--pcap", in("2"), "--trace").want(t, 0, "the faults stop")
	first, _ := os.ReadFile(in("1"))
	second, _ := os.ReadFile(in("2"))
	if len(first) < 1000 || !bytes.Equal(first, second) {
		t.Errorf("the captures have %d and %d bytes, and must be the same", len(first), len(second))
	}
}

func TestSimRefusesBadUsage(t *testing.T) {
	invoke(t, "sim", "--seeds", "0").want(t, exitUsage, "at least 1")
	invoke(t, "sim", "--trace").want(t, exitUsage, "add --seed")
	invoke(t, "sim", "--seed", "1", "--seeds", "2").want(t, exitUsage, "seeds")
	invoke(t, "sim", "--scenario", "sim_test.go").want(t, exitUsage, "not a scenario")
}
