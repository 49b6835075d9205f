package conformance

import (
	"bytes"
	_ "embed" // for the known deviations
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/softrdma/softrdma/internal/base/saved"
)

// A Deviation records that a driver breaks the rule of a case, and why.
type Deviation struct {
	Case   string `json:"case"`
	Driver string `json:"driver"`
	// Kernels are series such as "6.12" or releases such as "6.12.38". The deviation holds
	// for the oldest of them and for all later kernels. None means all.
	Kernels []string `json:"kernels,omitempty"`
	// FixedIn is the first kernel that was seen to keep the rule, if one was.
	FixedIn string `json:"fixed_in,omitempty"`
	// Symptom is part of the failure's message. A case that fails in another way is not excused.
	Symptom string `json:"symptom"`
	// Warning is part of a warning that the kernel prints in this case. No other warning is excused.
	Warning string `json:"warning,omitempty"`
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
	switch err := saved.JSON(r, 1<<20, saved.KnownFields, &file); {
	case errors.Is(err, saved.ErrMore):
		return nil, errors.New("more follows the list of deviations: join several lists into one")
	case err != nil:
		return nil, fmt.Errorf("not a list of deviations: %w", err)
	}
	if file.Format != 1 {
		return nil, fmt.Errorf("the list of deviations has format %d, and only 1 is known", file.Format)
	}
	for i, d := range file.Deviations {
		if d.Case == "" || d.Driver == "" || d.Symptom == "" || d.Reason == "" {
			return nil, fmt.Errorf("deviation %d needs a case, a driver, a symptom and a reason", i+1)
		}
		if d.FixedIn != "" && release(d.FixedIn) == nil {
			return nil, fmt.Errorf("deviation %d is fixed in %q, which is no version such as 6.12", i+1, d.FixedIn)
		}
	}
	return file.Deviations, nil
}

// Concerns reports whether the deviation is one of this target's.
func (d Deviation) Concerns(target TargetInfo) bool {
	listed := slices.ContainsFunc(d.Kernels, func(version string) bool { return within(target.Kernel, version) })
	later := len(d.Kernels) == 0 || slices.ContainsFunc(d.Kernels, func(version string) bool { return atLeast(target.Kernel, version) })
	return d.Driver == target.Driver && (listed || later) && !atLeast(target.Kernel, d.FixedIn)
}

// within reports whether a kernel is of a series or release, which may be any text.
func within(kernel, version string) bool {
	rest, ok := strings.CutPrefix(kernel, version)
	return ok && (rest == "" || rest[0] < '0' || rest[0] > '9')
}

// atLeast reports whether both have numbers, and the kernel's are not before the version's.
func atLeast(kernel, version string) bool {
	k, v := release(kernel), release(version)
	return k != nil && v != nil && slices.Compare(k, v) >= 0
}

var leadingNumbers = regexp.MustCompile(`^\d+(\.\d+)*`)

// release returns the numbers with which a kernel's name starts, such as 6, 12 and 38 for "6.12.38+deb13".
func release(kernel string) (numbers []int) {
	for part := range strings.SplitSeq(leadingNumbers.FindString(kernel), ".") {
		if n, err := strconv.Atoi(part); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func (d Deviation) excuses(r *Result) bool {
	return strings.Contains(r.Message, d.Symptom) &&
		!slices.ContainsFunc(r.Warnings, func(w string) bool { return d.Warning == "" || !strings.Contains(w, d.Warning) })
}

// judge holds a result against the target's deviations.
func (r *Result) judge(known []Deviation, target TargetInfo) {
	for _, d := range known {
		switch {
		case d.Case != r.Name || !d.Concerns(target):
		case r.Verdict == Fail && d.excuses(r):
			r.Verdict, r.Reason = Known, d.Reason
		case r.Verdict == Pass:
			r.Fixed, r.Reason = true, d.Reason
		}
	}
}
