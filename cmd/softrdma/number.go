package main

import (
	"fmt"

	"github.com/softrdma/softrdma/internal/tool/peer"
)

// A numberFlag is one of a QP's or a region's numbers, in decimal or hexadecimal.
type numberFlag struct {
	value *uint64
	most  uint64
}

func (n numberFlag) Type() string   { return "number" }
func (n numberFlag) String() string { return fmt.Sprint(*n.value) }

func (n numberFlag) Set(text string) (err error) {
	*n.value, err = peer.ParseNumber(text, n.most)
	return err
}
