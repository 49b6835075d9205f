package supervisor_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

// habits holds what testdata/habits.c prints, by profile. A case that is left out depends on timing there, or says nothing new.
var habits = map[string]string{
	"": `identity: rxe0 0xffffff 0.0.0 speed 1, IPv4/v2 IPv4/v2
largest_objects: EINVAL (success) (success)
features: ok ok ok ok ok ok ok (success)
memlock: ok ok ok ok
memlock_follows_reregistration: ok ok ok
privileged_qkey: ok
purging: 3 12
reset_after_reregistration: 0
purged_completions_take_no_room: overrun 15
junk: a receive
long_datagram: (success)
short_receive: (success) (success) (success)
doubtful_values: 10 ok ok
gid_index_0: ok (success) (success)
`,
	"connectx": `identity: mlx5_0 0x2c9 16.23.1020 speed 32, fe80/v1 fe80/v2 IPv4/v1 IPv4/v2
largest_objects: EINVAL (success) (success)
features: ok ok ok ok ok ok EINVAL (success)
memlock: ENOMEM ENOMEM ok EPERM
memlock_follows_reregistration: ENOMEM ok ok
privileged_qkey: EPERM
slots: 5 ENOMEM ENOMEM
slots_of_an_extended_qp: ENOSPC ENOSPC
purging: 3 2
purged_completions_take_no_room: room 7
junk: junk
long_datagram: (local length error)
short_receive: (success) (success) (success)
doubtful_values: 2 EINVAL EINVAL
gid_index_0: EINVAL (success) (success)
`,
	"strict": `identity: strict0 0xffffff 0.0.0 speed 1, fe80/v1 fe80/v2 IPv4/v1 IPv4/v2
largest_objects: EINVAL (success) (success)
features: EOPNOTSUPP EOPNOTSUPP EOPNOTSUPP EOPNOTSUPP EOPNOTSUPP EOPNOTSUPP EINVAL (local QP operation error)
short_receive: (success) (success) (local length error)
`,
}

func TestProfiles(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	u, program := newUser(t), compileCases(t, "habits")
	for name, want := range habits {
		t.Run("profile "+name, func(t *testing.T) {
			args := []string{program}
			if name != "" {
				args = []string{"--profile", name, "env", "GID=3", program}
			}
			for line := range strings.Lines(want) {
				testCase, _, _ := strings.Cut(line, ":")
				args = append(args, testCase)
			}
			sameLines(t, u.with(t).printed(args...), want)
		})
	}

	t.Run("a wrong GID index", func(t *testing.T) {
		contains(t, u.with(t).run("--profile", "connectx", "env", "GID=3", program, "gid_index_0"),
			"mixes IPv4 and IPv6: the profile connectx has its RoCEv2 address 127.0.0.1 at index 3", "GID index 0 is probably a mistake: it is RoCE v1")
	})

	t.Run("a search for the inline limit", func(t *testing.T) {
		out := u.with(t).run("--profile", "e810", program, "inline_search")
		if !strings.Contains(out, " 101\n") || strings.Count(out, "max_inline_data") != 1 {
			t.Errorf("the search must find 101 and draw one line:\n%s", out)
		}
	})

	t.Run("changed figures", func(t *testing.T) {
		sameLines(t, u.with(t).printed("--profile", "rxe,memlock=no", program, "memlock"), "memlock: ok ok ok ok\n")
	})

	t.Run("sysfs", func(t *testing.T) {
		const script = `cd /sys/class/infiniband/mlx5_1 && cat device/vendor fw_ver ports/1/rate ports/1/gid_attrs/types/2 ports/1/gids/7`
		sameLines(t, u.with(t).printed("--profile", "connectx", "--devices", "2", "sh", "-c", script),
			"0x15b3\n16.23.1020\n100 Gb/sec (4X EDR)\nIB/RoCE v1\n0000:0000:0000:0000:0000:0000:0000:0000\n")
	})

	// What a profile shows to ibv_devinfo must make the same profile again.
	t.Run("a listing", func(t *testing.T) {
		needRDMACore(t, "ibv_devinfo")
		u, path := u.with(t), filepath.Join(u.tmp, "listing.txt")
		for _, name := range []string{"connectx", "e810", "bnxt", "rxe"} {
			listing := u.printed("--profile", name, "ibv_devinfo", "-v")
			must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(listing, "\n", "\r\n")), 0o644))
			sameLines(t, u.printed("--profile", path, "ibv_devinfo", "-v"), listing)
			contains(t, u.run("--profile", path, "true"), "on top of the profile "+name)
		}
	})

	t.Run("the MTU of a listing", func(t *testing.T) {
		needRDMACore(t, "ibv_devinfo")
		u, path := u.with(t), filepath.Join(u.tmp, "mtu.txt")
		must(t, os.WriteFile(path, []byte("vendor_id: 0x02c9\nactive_mtu: 1024 (3)\n"), 0o644))
		contains(t, u.run("--profile", path, "ibv_devinfo"), "active_mtu:\t\t1024 (3)")
	})

	t.Run("a cluster", func(t *testing.T) {
		out, err := u.with(t).softrdma("cluster", "--nodes", "2", "--profile", "bnxt", "--", "env", "GID=3", program, "identity").CombinedOutput()
		must(t, err)
		contains(t, string(out), "identity: bnxt_re0 0x14e4")
	})
}

func TestABadProfileIsNamed(t *testing.T) {
	u := newUser(t)
	path := filepath.Join(u.tmp, "listing.txt")
	must(t, os.WriteFile(path, []byte("hca_id: mlx5_0\nmax_qp: many\n"), 0o644))
	for value, want := range map[string]string{
		"mlx5": "give one of connectx, e810, bnxt, rxe, strict", "": "neither a profile nor a file", u.tmp: "is a directory", path: `line 2: max_qp is "many"`,
	} {
		out, err := u.softrdma("run", "--profile", value, "true").CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("--profile %q gave %v and %q, want %q", value, err, out, want)
		}
	}
}
