//go:build !linux

package bench

import (
	"context"

	"github.com/softrdma/softrdma/wire"
)

const needsLinux = missing("Linux")

func bareLatency(context.Context, *session) (float64, error) { return 0, needsLinux }
func bareFrames(int) measure                                 { return bareLatency }
func bareBandwidth(int) measure                              { return bareLatency }
func (*session) tapLinks() (a, b wire.Link, err error)       { return nil, nil, needsLinux }
func needsTUN() error                                        { return needsLinux }
