package cases

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/base/junit"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// The statuses of a result.
const (
	Same      = "same"
	Differs   = "differs"
	Undecided = "undecided"
)

// A Result holds a decision against the one that was expected, or is on record.
type Result struct {
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	Expected Decision  `json:"expected"`
	Got      *Decision `json:"got,omitempty"`
	Why      string    `json:"why,omitempty"` // it differs, or is undecided
}

// Check decides a case of a file. A misspelt tool or argument is refused too, so it passes only a case that names that code.
func (j *Judge) Check(c Case) Result {
	r := j.Try(c)
	if r.Status == Same && c.Expect.Code == "" && (r.Got.Code == policy.UnknownTool || r.Got.Code == policy.InvalidArguments) {
		r.Status, r.Why = Undecided, fmt.Sprintf("%s; if that is the refusal that you mean, add code: %s", r.Got.Reason, r.Got.Code)
	}
	return r
}

// Try decides a case.
func (j *Judge) Try(c Case) Result {
	got, err := j.Decide(c)
	if err != nil {
		return Result{Name: c.Name, Status: Undecided, Expected: c.Expect, Why: err.Error()}
	}
	r := Result{Name: c.Name, Status: Differs, Expected: c.Expect, Got: &got}
	if got.Verdict != c.Expect.Verdict || c.Expect.Code != "" && got.Code != c.Expect.Code {
		r.Why = strings.TrimSuffix(fmt.Sprintf("%s in place of %s: %s", got, c.Expect, got.Reason), ": ")
		return r
	}
	for _, unit := range slices.Sorted(maps.Keys(c.Expect.Cost)) {
		if got.Cost[unit] != c.Expect.Cost[unit] {
			r.Why = fmt.Sprintf("it costs %d %s in place of %d", got.Cost[unit], unit, c.Expect.Cost[unit])
			return r
		}
	}
	r.Status = Same
	return r
}

// JUnit returns results as a test suite. A case that is undecided is an error, but a stored action that is was only skipped.
func JUnit(results []Result, replayed bool, contractDigest string, took time.Duration, notes []string) ([]byte, error) {
	suite := junit.Suite{
		Name: "cordon test", Seconds: fmt.Sprintf("%.3f", took.Seconds()), Output: strings.Join(notes, "\n"),
		Properties: []junit.Property{{Name: "contract_digest", Value: contractDigest}},
	}
	for _, r := range results {
		one, note := junit.Case{Name: r.Name, Class: "cordon.test"}, &junit.Note{Message: r.Why}
		switch {
		case r.Status == Differs:
			one.Failure = note
		case r.Status == Undecided && replayed:
			one.Skipped = note
		case r.Status == Undecided:
			one.Error = note
		}
		suite.Cases = append(suite.Cases, one)
	}
	return suite.XML()
}
