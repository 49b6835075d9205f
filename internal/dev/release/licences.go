package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
)

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)`)

// licences returns the terms of Go and of each module in a program, which must go wherever it goes.
func (r *release) licences(program file) ([]file, error) {
	info, err := buildinfo.Read(bytes.NewReader(program.data))
	if err != nil {
		return nil, err
	}
	folders := map[string]string{}
	if folders["go"], err = output(r.goCommand("env", "GOROOT")); err != nil {
		return nil, err
	}
	for _, module := range info.Deps {
		if folders[module.Path], err = output(r.goCommand("list", "-m", "-f", "{{.Dir}}", module.Path)); err != nil {
			return nil, err
		}
	}
	var files []file
	for module, folder := range folders {
		found, err := licencesIn(os.DirFS(folder), module)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", folder, err)
		}
		files = append(files, found...)
	}
	return files, nil
}

func licencesIn(folder fs.FS, module string) (files []file, err error) {
	entries, err := fs.ReadDir(folder, ".")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir() || !licenceName.MatchString(entry.Name()) {
			continue
		}
		data, err := fs.ReadFile(folder, entry.Name())
		if err != nil {
			return nil, err
		}
		files = append(files, file{name: path.Join("licences", module, entry.Name()), data: data})
	}
	if files == nil {
		return nil, fmt.Errorf("%s has no licence file, so it may not be passed on", module)
	}
	return files, nil
}
