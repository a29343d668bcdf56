package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const maxCandidates = maxClasses

// An Analyzer guesses a command's class. It has Rules, for the built-in one, or Run and Digest.
type Analyzer struct {
	Run    []string
	Digest string
	Rules  []Rule
	// Floor is the least confidence that counts.
	Floor float64
	// Time limits the analyzer. Preflight limits the trial run, and is zero if there is none.
	Time, Preflight time.Duration
}

// A Rule gives a class a confidence if all of its conditions hold. Each glob must match some value.
type Rule struct {
	Class      string   `json:"class"`
	Confidence float64  `json:"confidence"`
	Args       []string `json:"args,omitempty"`
	Exit       *int     `json:"exit,omitempty"`
	Endpoints  []string `json:"endpoints,omitempty"`
	Changes    []string `json:"changes,omitempty"`
}

// A Question is what an analyzer reads on standard input.
type Question struct {
	Command          []string   `json:"command"`
	ExecutableDigest string     `json:"executable_digest"`
	Classes          []string   `json:"classes"`
	Preflight        *Preflight `json:"preflight,omitempty"`
	Rules            []Rule     `json:"rules,omitempty"`
}

// A Preflight is what a trial run of the command did.
type Preflight struct {
	Exit      int      `json:"exit"`
	TimedOut  bool     `json:"timed_out"`
	Endpoints []string `json:"endpoints"`
	Changes   []string `json:"changes"`
	// Truncated says that a list is incomplete.
	Truncated bool `json:"truncated"`
}

// An Answer is what an analyzer prints.
type Answer struct {
	Candidates []proof.Candidate `json:"candidates"`
}

// Analyze is the built-in analyzer. Each of the caller's classes gets the
// highest confidence among its rules that hold.
func Analyze(q Question) Answer {
	answer := Answer{[]proof.Candidate{}}
	for _, class := range q.Classes {
		best := 0.0
		for _, r := range q.Rules {
			if r.Class == class && r.holds(q) {
				best = max(best, r.Confidence)
			}
		}
		if best > 0 {
			answer.Candidates = append(answer.Candidates, proof.Candidate{Class: class, Confidence: best})
		}
	}
	return answer
}

func (r Rule) needsPreflight() bool { return r.Exit != nil || r.Endpoints != nil || r.Changes != nil }

func (r Rule) holds(q Question) bool {
	if len(q.Command) == 0 || !allMatch(r.Args, q.Command[1:]) {
		return false
	}
	p := q.Preflight
	return !r.needsPreflight() ||
		p != nil && !p.Truncated && (r.Exit == nil || *r.Exit == p.Exit) && allMatch(r.Endpoints, p.Endpoints) && allMatch(r.Changes, p.Changes)
}

func allMatch(globs, values []string) bool {
	return every(globs, func(glob string) bool {
		return slices.ContainsFunc(values, func(value string) bool { return doublestar.MatchUnvalidated(glob, value) })
	})
}

// ParseAnswer reads what an analyzer printed, and returns the candidates with the likeliest first.
func ParseAnswer(output []byte) ([]proof.Candidate, error) {
	var answer Answer
	d := json.NewDecoder(bytes.NewReader(output))
	d.DisallowUnknownFields()
	err := d.Decode(&answer)
	if _, end := d.Token(); err != nil || end != io.EOF || len(answer.Candidates) > maxCandidates {
		return nil, refuse(AnalyzerFailed, "the analyzer did not print one JSON object with up to %d candidates", maxCandidates)
	}
	for i, c := range answer.Candidates {
		if c.Class == "" || len(c.Class) > 100 || c.Confidence < 0 || c.Confidence > 1 ||
			slices.ContainsFunc(answer.Candidates[:i], func(o proof.Candidate) bool { return o.Class == c.Class }) {
			return nil, refuse(AnalyzerFailed, "each of the analyzer's candidates needs a class of its own and a confidence from 0 to 1")
		}
	}
	slices.SortStableFunc(answer.Candidates, func(a, b proof.Candidate) int { return cmp.Compare(b.Confidence, a.Confidence) })
	return answer.Candidates, nil
}

// Decide returns the class for candidates as ParseAnswer gives them. It never
// falls back on the runner-up. asked, if not empty, must agree.
func (c *Catalog) Decide(caller Caller, candidates []proof.Candidate, asked string) (string, error) {
	for _, candidate := range candidates {
		if _, known := c.files[candidate.Class]; !known {
			return "", c.unknown(candidate.Class)
		}
	}
	if len(candidates) == 0 {
		return "", refuse(LowConfidence, "the analyzer %s found no class for this command", caller.Analyzer)
	}
	switch best, floor := candidates[0], c.Analyzers[caller.Analyzer].Floor; {
	case best.Confidence < floor:
		return "", refuse(LowConfidence, "the analyzer's confidence in %s is %v, below the floor of %v", best.Class, best.Confidence, floor)
	case len(candidates) > 1 && candidates[1].Confidence == best.Confidence:
		return "", refuse(Ambiguous, "the analyzer found a tie between %s and %s", best.Class, candidates[1].Class)
	case asked != "" && asked != best.Class:
		return "", refuse(Mismatch, "the analyzer chose the class %s, not %.100q", best.Class, asked)
	default:
		return c.Pick(caller, best.Class)
	}
}

func every[T any](values []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(values, func(v T) bool { return !holds(v) })
}
