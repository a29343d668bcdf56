// Package junit writes test results in the XML that CI systems read.
package junit

import "encoding/xml"

// A Note says why a case did not pass.
type Note struct {
	Message string `xml:"message,attr"`
}

// A Case has passed unless it has a note.
type Case struct {
	Name    string `xml:"name,attr"`
	Class   string `xml:"classname,attr"`
	Failure *Note  `xml:"failure"`
	Error   *Note  `xml:"error"`
	Skipped *Note  `xml:"skipped"`
	Output  string `xml:"system-out"`
}

// A Property says what was tested.
type Property struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

// A Suite is one report.
type Suite struct {
	Name       string     `xml:"name,attr"`
	Seconds    string     `xml:"time,attr"`
	Properties []Property `xml:"properties>property"`
	Cases      []Case     `xml:"testcase"`
	Output     string     `xml:"system-out"`
}

// XML returns the suite as a document, with its counts.
func (s Suite) XML() ([]byte, error) {
	counted := struct {
		XMLName  xml.Name `xml:"testsuite"`
		Tests    int      `xml:"tests,attr"`
		Failures int      `xml:"failures,attr"`
		Errors   int      `xml:"errors,attr"`
		Skipped  int      `xml:"skipped,attr"`
		Suite
	}{Tests: len(s.Cases), Suite: s}
	for _, c := range s.Cases {
		switch {
		case c.Failure != nil:
			counted.Failures++
		case c.Error != nil:
			counted.Errors++
		case c.Skipped != nil:
			counted.Skipped++
		}
	}
	text, err := xml.MarshalIndent(counted, "", "  ")
	return []byte(xml.Header + string(text) + "\n"), err
}
