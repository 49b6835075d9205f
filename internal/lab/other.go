//go:build !linux

package lab

import (
	"context"
	"io"
	"os"
)

// Elsewhere than on Linux, checkMachine stops every use of the lab before it gets here.

type network struct {
	guestPort *os.File
	loss      lossState
}

func newNetwork() (*network, error) { return nil, checkMachine() }

func (*network) unplugged(f func() error) error { return f() }

func (*network) close() error { return nil }

func launch([]string, []byte, *os.File, io.Writer) (*machine, io.ReadWriteCloser, error) {
	return nil, nil, checkMachine()
}

func lockFile(context.Context, string) (unlock func(), err error) { return nil, checkMachine() }

// Isolate needs Linux.
func Isolate(context.Context) (inside bool, status int, err error) { return false, 0, checkMachine() }

// RunOnHost needs Linux.
func RunOnHost(context.Context, string, []string, io.Writer, io.Writer) error { return checkMachine() }
