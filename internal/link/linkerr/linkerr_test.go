package linkerr

import (
	"errors"
	"io"
	"net/netip"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/wire"
)

func TestReportsKeepTheLatestOfEachDestination(t *testing.T) {
	var r Reports
	dst := netip.MustParseAddr("198.18.0.0")
	for range maxReports + 1 {
		dst = dst.Next()
		r.Add(0, dst, ErrTooLong)
		r.Add(0, dst, ErrNoListener)
	}
	r.Forget(dst)
	for want := netip.MustParseAddr("198.18.0.2"); want != dst; want = want.Next() {
		err := r.Take(0)
		if e, ok := errors.AsType[*wire.SendError](err); !ok || e.Dst != want || !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("got %v, want the refusal from %v", err, want)
		}
	}
	if !r.Empty() {
		t.Errorf("left over: %v", r.Take(0))
	}
}

func TestOldNewsIsDropped(t *testing.T) {
	var r Reports
	r.Add(0, netip.MustParseAddr("198.18.0.1"), ErrTooLong)
	r.Add(1, netip.Addr{}, io.EOF)
	if err := r.Take(reportLife); err.Error() != "EOF" {
		t.Errorf("got %v, want the bare error about the link", err)
	}
}
