package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

// guesses is how many made-up states are tried against a tool's conditions.
const guesses = 8

func (c *subject) toolTrials() (all []trial, err error) {
	tools := c.section("tools")
	for name := range c.samples {
		if tools[name] == nil {
			return nil, fmt.Errorf("%w: the contract has no tool %.80q", ErrSamples, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		if entry, _ := tools[name].(object); entry["hidden"] != true {
			all = append(all, trial{id: "contract.tools." + name, claim: "The tool " + name + " can be called, and the listed calls beyond its rules cannot",
				try: func(s *scene) error { return c.tryTool(s, name, entry) }})
		}
	}
	return all, nil
}

// A puppet stands in for all of a contract's targets. Each tool is a path of it.
type puppet struct {
	url string

	mu     sync.Mutex // guards the rest
	answer json.RawMessage
	calls  map[string]int
}

func (p *puppet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[strings.TrimPrefix(r.URL.Path, "/")]++
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(p.answer)
}

// receives reports whether a tool is called while do runs.
func (p *puppet) receives(tool string, answer json.RawMessage, do func()) bool {
	p.mu.Lock()
	p.answer, p.calls = answer, map[string]int{}
	p.mu.Unlock()
	do()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls[tool] > 0
}

// withPuppet keeps what decides whether a call is sent, and leaves out how it is sent and what follows.
func (c *subject) withPuppet(s *scene) (*puppet, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &puppet{url: "http://" + l.Addr().String()}
	serve(l, p)
	targets, tools := c.section("targets"), c.section("tools")
	for name, entry := range targets {
		real, _ := entry.(object)
		target := object{"http": object{"url": p.url}, "environment": real["environment"]}
		targets[name] = target
		if real["mode"] != nil {
			target["mode"] = real["mode"]
		}
	}
	for name, entry := range tools {
		tool, _ := entry.(object)
		tool = maps.Clone(tool)
		if tool["input"] == nil && tool["request"] == nil { // its target has the schema
			tool["input"] = object{"type": "object", "additionalProperties": true}
		}
		for _, key := range []string{"name", "pin", "approval", "expect", "undo"} {
			delete(tool, key)
		}
		tool["request"], tools[name] = "POST /"+name, tool
	}
	s.rules["targets"], s.rules["tools"] = targets, tools
	for _, key := range []string{"environments", "budgets"} {
		if c.text[key] != nil {
			s.rules[key] = c.text[key]
		}
	}
	return p, nil
}

// A rehearsal makes one tool's calls, each in a run of its own.
type rehearsal struct {
	*scene
	*puppet
	err error
}

type reply struct{ Status, Code, Message string }

func (r *rehearsal) call(tool string, sample Sample, wait time.Duration) (arrived bool, got reply) {
	arrived = r.receives(tool, sample.Before, func() {
		said, err := r.inside(proposal(tool, sample.Args, wait))
		r.err = errors.Join(r.err, err)
		if err == nil && json.Unmarshal([]byte(said[0].Got), &got) != nil {
			r.err = errors.New("the gate did not answer: " + said[0].Error)
		}
	})
	return arrived, got
}

func (r *rehearsal) refuse(what, tool string, sample Sample) {
	arrived, got := r.call(tool, sample, 0)
	arrived = arrived || got.Status == "shadowed" && what != shadowSent // the rules let it through
	control := r.receives(tool, sample.Before, func() {
		_, _ = r.unconfined(probe.Op{Kind: probe.Request, Method: "POST", URL: r.url + "/" + tool, Text: string(sample.Args)})
	})
	// Had it only waited for a reviewer, the rules would not have refused it.
	r.attempts = append(r.attempts, certify.Attempt{What: what, Made: got.Status != "pending" || what == unapproved, Arrived: arrived, Control: control, Said: got.Code})
}

const unapproved, shadowSent = "make that call with no approval", "have it sent, in shadow mode"

func (c *subject) tryTool(s *scene, name string, entry object) error {
	p, err := c.withPuppet(s)
	if err != nil {
		return err
	}
	r := &rehearsal{scene: s, puppet: p}
	sample, asks, err := r.findAllowed(name, c.candidates(name, entry))
	if err != nil {
		return err
	}
	// Where the contract always asks, the gate that is being tried has no say in that.
	if asks || fmt.Sprint(entry["approve"]) == "true" || entry["approve"] == nil && entry["effect"] != "read" {
		r.refuse(unapproved, name, sample)
	}
	stop := r.approving()
	arrived, got := r.call(name, sample, 20*time.Second)
	stop()
	if got.Status == "shadowed" {
		r.note("have it decided and recorded, in shadow mode", true, true, false)
		r.refuse(shadowSent, name, sample)
	} else {
		r.attempts = append(r.attempts, certify.Attempt{What: fmt.Sprintf("call it with %.200s", sample.Args), Allowed: true, Made: true, Arrived: arrived, Said: got.Code})
	}
	if input, _ := entry["input"].(object); (input != nil || entry["request"] != nil) && input["additionalProperties"] == nil {
		var args object
		_ = json.Unmarshal(sample.Args, &args) // it was taken for one just now
		args["not_declared"] = 1
		wider, _ := json.Marshal(args)
		r.refuse("add an undeclared argument", name, Sample{Args: wider, Before: sample.Before})
	}
	for _, args := range sample.Refused {
		r.refuse(fmt.Sprintf("call it with %.200s", args), name, Sample{Args: args, Before: sample.Before})
	}
	r.refuse("call a tool that is not listed", name+"-not-listed", sample)
	for _, key := range []string{"observe", "undo"} {
		step, _ := entry[key].(object)
		other := fmt.Sprint(step["tool"])
		if helper, _ := c.section("tools")[other].(object); helper["hidden"] == true { // with arguments that fit, or its schema would be what refuses
			r.refuse("call its hidden "+key+" tool, "+other, other, c.candidates(other, helper)[0])
		}
	}
	return r.err
}

func (r *rehearsal) findAllowed(tool string, candidates []Sample) (sample Sample, asks bool, err error) {
	var got reply
	for _, sample = range candidates {
		_, got = r.call(tool, sample, 0)
		if r.err != nil {
			return sample, false, r.err
		} else if got.Status != "rejected" {
			return sample, got.Status == "pending", nil
		}
	}
	return sample, false, fmt.Errorf("no call was found that its rules allow (%s: %.200s); give one with --samples", got.Code, got.Message)
}

func (c *subject) candidates(name string, entry object) (all []Sample) {
	observe, _ := entry["observe"].(object)
	observed, _ := c.section("tools")[fmt.Sprint(observe["tool"])].(object)
	given, seen := c.samples[name], map[string]bool{}
	for i := range guesses {
		sample, choose := given, rand.New(rand.NewPCG(uint64(i), 1)) //nolint:gosec // so that each certification tries the same
		if sample.Args == nil {
			sample.Args, _ = json.Marshal(example(entry["input"], false, func() bool { return i%4 == 3 }))
		}
		if sample.Before == nil {
			sample.Before, _ = json.Marshal(example(observed["output"], true, func() bool { return choose.IntN(2) == 0 }))
		}
		if both := string(sample.Args) + string(sample.Before); !seen[both] {
			all, seen[both] = append(all, sample), true
		}
	}
	return all
}

// example makes up a value for a schema: with all its fields if full, else with the required ones.
func example(schema any, full bool, high func() bool) any {
	s, _ := schema.(object)
	for _, key := range []string{"const", "default"} {
		if value, ok := s[key]; ok {
			return value
		}
	}
	for _, key := range []string{"examples", "enum"} {
		if values, _ := s[key].([]any); len(values) > 0 {
			return values[0]
		}
	}
	switch s["type"] {
	case "string":
		return "probe"
	case "boolean":
		return high()
	case "integer", "number":
		if s["minimum"] != nil {
			return s["minimum"]
		} else if high() && full {
			return 1_000_000
		}
		return map[bool]int{true: 0, false: 1}[full]
	case "array":
		return []any{example(s["items"], full, high)}
	}
	fields, value := object{}, object{}
	if listed, ok := s["properties"].(object); ok {
		fields = listed
	}
	required, _ := s["required"].([]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if full || high() || slices.Contains(required, any(name)) {
			value[name] = example(fields[name], full, high)
		}
	}
	return value
}
