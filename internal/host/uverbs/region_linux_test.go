package uverbs

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/roce"
)

const firstHandle = 1 // of the PD and the region that a program starts with

func TestReregistrationChangesWhatItsFlagsName(t *testing.T) {
	for name, c := range map[string]struct {
		change reregMR
		want   roce.Status
	}{
		"the same rights": {reregMR{Changes: changeAccess, Access: 3}, roce.Success},
		"fewer rights":    {reregMR{Changes: changeAccess, Access: 1}, roce.RemoteAccessError},
		"enough memory":   {reregMR{Changes: changeRange, Length: targetAt + 8}, roce.Success},
		"too little":      {reregMR{Changes: changeRange, Length: targetAt + 7}, roce.RemoteAccessError},
		"another PD":      {reregMR{Changes: changePD, PD: 2}, roce.LocalProtectionError},
	} {
		t.Run(name, func(t *testing.T) {
			d, network := newDevice(t)
			p := newProgram(t, d, network)
			ask[handleOnly](p, 3, uint64(0))
			c.change.Handle = firstHandle
			p.key = ask[reregMRResponse](p, 11, c.change).RKey
			p.post(p.left, &p.left.sends, p.writeRequest(8))
			if got := p.poll(); !slices.Equal(got, []roce.Status{c.want}) {
				t.Errorf("a WRITE ended in %v, want %v", got, c.want)
			}
			if err := p.write(4, devfile.Encode(handleOnly{2})); errors.Is(err, syscall.EBUSY) != (c.change.PD == 2) {
				t.Errorf("closing the second PD gave %v", err)
			}
		})
	}
}

func TestARefusedReregistrationChangesNothing(t *testing.T) {
	d, network := newDevice(t)
	p := newProgram(t, d, network)
	for change, want := range map[reregMR]syscall.Errno{
		{Handle: firstHandle}:                                          syscall.EINVAL,
		{Handle: firstHandle, Changes: 8}:                              syscall.EOPNOTSUPP,
		{Handle: 99, Changes: changeAccess}:                            syscall.ENOENT,
		{Handle: firstHandle, Changes: changePD | changeAccess, PD: 9}: syscall.ENOENT,
		{Handle: firstHandle, Changes: changeAccess, Access: 2}:        syscall.EINVAL,
		{Handle: firstHandle, Changes: changeRange, Length: 1 << 20}:   syscall.EFAULT,
	} {
		if err := p.write(11, devfile.Encode(change)); !errors.Is(err, want) {
			t.Errorf("%+v gave %v, want %v", change, err, want)
		}
	}
	p.checkTransfer()
}
