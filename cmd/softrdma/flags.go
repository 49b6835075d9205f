package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// refuseFlags fails if a flag was given that would have no effect.
func refuseFlags(cmd *cobra.Command, why string, names ...string) error {
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s %s", name, why)
		}
	}
	return nil
}

// checkOutputName catches "-", and a flag or "--" that was taken for the name which its neighbour lacks.
func checkOutputName(flag, path string) error {
	if strings.HasPrefix(path, "-") {
		return fmt.Errorf("--%s needs a name to write to, and got %q: give one, or write ./%s if that is the name", flag, path, path)
	}
	return nil
}
