package verbs_test

import (
	"syscall"
	"testing"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
)

func TestAProgramChoosesItsNumbers(t *testing.T) {
	r := emulatedRig(t, emu.Config{Patience: emu.NoPatience})
	a, b := r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{Number: 17})
	equal(t, "the QP's number", b.qp.Number(), 17)
	a.connectTo(b, verbs.ConnectOptions{})
	b.connectTo(a, verbs.ConnectOptions{})
	for _, key := range []uint32{0, 0x1234, 0xffffffff} {
		mr := try(b.pd.RegisterWithKey(make([]byte, 8), 0x1000, key, allAccess))(t)
		a.do(verbs.Write(verbs.Inline([]byte("12345678")), verbs.Remote{Addr: 0x1000, Key: key}), verbs.Success)
		equal(t, "the region", string(mr.Bytes()), "12345678")
	}
	refused(t, second(b.pd.RegisterWithKey(make([]byte, 8), 0, 0x1235, 0)), syscall.EEXIST, "upper 24 bits of 0x1234")
	for number, want := range map[uint32]error{17: syscall.EEXIST, 1: syscall.EINVAL, 0xffffff: syscall.EINVAL, 1 << 24: syscall.EINVAL} {
		refused(t, second(b.pd.CreateQP(verbs.QPConfig{Number: number, SendCQ: b.sendCQ})), want, "create QP")
	}
}
