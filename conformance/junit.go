package conformance

import (
	"encoding/xml"
	"io"
	"path"
	"strconv"
	"strings"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string     `xml:"classname,attr"`
	Name    string     `xml:"name,attr"`
	Time    string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes the report as JUnit XML. That has no verdict for a known
// deviation, which therefore counts as skipped, with its reason.
func (r *Report) WriteJUnit(w io.Writer) error {
	suite := junitSuite{Name: r.Target.String(), Failures: r.Count(Fail), Skipped: r.Count(Skip) + r.Count(Known)}
	for _, result := range r.Cases {
		c := junitCase{
			Class: strings.ReplaceAll(path.Dir(result.Name), "/", "."), Name: result.Name,
			Time: strconv.FormatFloat(result.Seconds, 'f', 3, 64),
		}
		switch {
		case result.Verdict == Fail:
			c.Failure = &junitNote{result.Message, result.String()}
		case result.Verdict == Known:
			c.Skipped = &junitNote{Message: "known deviation: " + result.Reason}
		case result.Verdict == Skip:
			c.Skipped = &junitNote{Message: result.Message}
		case result.Fixed:
			c.Output = result.String()
		}
		suite.Cases = append(suite.Cases, c)
	}
	if len(r.Warnings) > 0 {
		suite.Failures++
		note := &junitNote{"the kernel warned outside any case", strings.Join(r.Warnings, "\n")}
		suite.Cases = append(suite.Cases, junitCase{Class: "run", Name: "kernel", Time: "0", Failure: note})
	}
	if r.Error != "" {
		suite.Errors = 1
		suite.Cases = append(suite.Cases, junitCase{Class: "run", Name: "run", Time: "0", Error: &junitNote{Message: r.Error}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
