package certify

import (
	"encoding/xml"
	"fmt"
	"strings"
)

type junitNote struct {
	Message string `xml:"message,attr"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitSuite struct {
	XMLName    xml.Name        `xml:"testsuite"`
	Name       string          `xml:"name,attr"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Errors     int             `xml:"errors,attr"`
	Skipped    int             `xml:"skipped,attr"`
	Seconds    string          `xml:"time,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
	Output     string          `xml:"system-out"`
}

// JUnit returns the report as a test suite. A required check that was not run is an error, so that no reader shows it green.
func (r *Report) JUnit() ([]byte, error) {
	suite := junitSuite{
		Name: "cordon certify " + r.Kind, Tests: len(r.Checks), Seconds: fmt.Sprintf("%.3f", r.Ended.Sub(r.Started).Seconds()),
		Properties: []junitProperty{{"binary", r.Binary}, {"kernel", r.Kernel}, {"contract_digest", r.Contract}},
		Output:     "It does not prove:\n" + strings.Join(r.NonClaims, "\n"),
	}
	if r.Adapter != "" {
		suite.Properties = append(suite.Properties, junitProperty{"adapter", r.Adapter}, junitProperty{"subject", r.Subject})
	}
	for _, c := range r.Checks {
		one, note := junitCase{Name: c.ID, Class: "cordon." + r.Kind, Output: c.Claim}, &junitNote{c.Detail}
		switch {
		case c.Status == Pass:
		case c.Status != NotRun:
			one.Failure, suite.Failures = note, suite.Failures+1
		case c.Required:
			one.Error, suite.Errors = note, suite.Errors+1
		default:
			one.Skipped, suite.Skipped = note, suite.Skipped+1
		}
		suite.Cases = append(suite.Cases, one)
	}
	text, err := xml.MarshalIndent(suite, "", "  ")
	return []byte(xml.Header + string(text) + "\n"), err
}
