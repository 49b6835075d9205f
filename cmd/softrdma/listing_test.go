package main

import (
	"fmt"
	"testing"

	"github.com/spf13/pflag"

	"github.com/softrdma/softrdma/internal/dev/project/listing"
)

func TestListingOfFlags(t *testing.T) {
	var lines []string
	root := freshRoot()
	for _, cmd := range append(root.Commands(), root) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s", cmd.CommandPath(), flag.Name, flag.Value.Type()))
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", cmd.CommandPath(), flag.Shorthand, flag.Name))
			}
		})
	}
	listing.Check(t, "../../internal/dev/project/listing/flags.txt", lines)
}
