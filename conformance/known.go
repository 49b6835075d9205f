package conformance

import (
	"bytes"
	_ "embed" // for the known deviations
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Deviation records that a driver breaks the rule of a case, and why.
type Deviation struct {
	Case   string `json:"case"`
	Driver string `json:"driver"`
	// Kernels are series such as "6.12" or releases such as "6.12.38". None means all.
	Kernels []string `json:"kernels,omitempty"`
	// Symptom is part of the failure's message. A case that fails in another way is not excused.
	Symptom string `json:"symptom"`
	Reason  string `json:"reason"`
	// Source is where the driver's source shows it.
	Source string `json:"source,omitempty"`
}

//go:embed known.json
var knownJSON []byte

// KnownDeviations returns the deviations that every run knows: those of Linux's rxe.
func KnownDeviations() []Deviation {
	known, err := ReadDeviations(bytes.NewReader(knownJSON))
	if err != nil {
		panic(err)
	}
	return known
}

// ReadDeviations reads up to 1 MiB of JSON in the form {"format": 1, "deviations": [...]}.
func ReadDeviations(r io.Reader) ([]Deviation, error) {
	var file struct {
		Format     int         `json:"format"`
		Deviations []Deviation `json:"deviations"`
	}
	decoder := json.NewDecoder(io.LimitReader(r, 1<<20))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return nil, fmt.Errorf("not a list of deviations: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the list of deviations: join several lists into one")
	}
	if file.Format != 1 {
		return nil, fmt.Errorf("the list of deviations has format %d, and only 1 is known", file.Format)
	}
	for i, d := range file.Deviations {
		if d.Case == "" || d.Driver == "" || d.Symptom == "" || d.Reason == "" {
			return nil, fmt.Errorf("deviation %d needs a case, a driver, a symptom and a reason", i+1)
		}
	}
	return file.Deviations, nil
}

// Concerns reports whether the deviation is one of this target's.
func (d Deviation) Concerns(target TargetInfo) bool {
	return d.Driver == target.Driver && (len(d.Kernels) == 0 || slices.ContainsFunc(d.Kernels, func(version string) bool {
		rest, ok := strings.CutPrefix(target.Kernel, version)
		return ok && (rest == "" || rest[0] < '0' || rest[0] > '9')
	}))
}

// judge holds a result against the target's deviations.
func (r *Result) judge(known []Deviation, target TargetInfo) {
	for _, d := range known {
		switch {
		case d.Case != r.Name || !d.Concerns(target):
		case r.Verdict == Fail && strings.Contains(r.Message, d.Symptom):
			r.Verdict, r.Reason = Known, d.Reason
		case r.Verdict == Pass:
			r.Fixed, r.Reason = true, d.Reason
		}
	}
}
