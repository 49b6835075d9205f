package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/softrdma/softrdma/internal/base/saved"
	"github.com/softrdma/softrdma/internal/engine/profile"
)

var profileNames = strings.Join(profile.Names(), ", ")

// loadProfile returns the profile that --profile names. For a file, it says what it took.
func loadProfile(nameOrPath string, log io.Writer) (*profile.Profile, error) {
	p, err := profile.Select(nameOrPath)
	if err != nil {
		return nil, fmt.Errorf("--profile %q: %w", nameOrPath, err)
	} else if p != nil {
		return p, nil
	}
	file, err := os.Open(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--profile %q is neither a profile nor a file: give one of %s, or a file with the output of 'ibv_devinfo -v'",
			nameOrPath, profileNames)
	} else if err != nil {
		return nil, fmt.Errorf("--profile: %w", err)
	}
	defer file.Close()
	text, err := saved.Text(file, profile.MaxListing)
	var report []string
	if err == nil {
		p, report, err = profile.Parse(string(text))
	}
	if err != nil {
		return nil, fmt.Errorf("--profile %q: %w", nameOrPath, err)
	}
	for _, line := range report {
		fmt.Fprintf(log, "softrdma: profile: %s\n", line)
	}
	return p, nil
}
