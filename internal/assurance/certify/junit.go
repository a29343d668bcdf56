package certify

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/base/junit"
)

// JUnit returns the report as a test suite. A required check that was not run is an error, so that no reader shows it green.
func (r *Report) JUnit() ([]byte, error) {
	suite := junit.Suite{
		Name: "cordon certify " + r.Kind, Seconds: fmt.Sprintf("%.3f", r.Ended.Sub(r.Started).Seconds()),
		Properties: []junit.Property{{Name: "binary", Value: r.Binary}, {Name: "kernel", Value: r.Kernel}, {Name: "contract_digest", Value: r.Contract}},
		Output:     "It does not prove:\n" + strings.Join(r.NonClaims, "\n"),
	}
	if r.Adapter != "" {
		suite.Properties = append(suite.Properties, junit.Property{Name: "adapter", Value: r.Adapter}, junit.Property{Name: "subject", Value: r.Subject})
	}
	for _, c := range r.Checks {
		one, note := junit.Case{Name: c.ID, Class: "cordon." + r.Kind, Output: c.Claim}, &junit.Note{Message: c.Detail}
		switch {
		case c.Status == Pass:
		case c.Status != NotRun:
			one.Failure = note
		case c.Required:
			one.Error = note
		default:
			one.Skipped = note
		}
		suite.Cases = append(suite.Cases, one)
	}
	return suite.XML()
}
