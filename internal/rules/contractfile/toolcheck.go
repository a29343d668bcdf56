package contractfile

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A restatement adds an allow or an approve to a tool that another file defines.
type restatement struct {
	*contract.Tool
	at site
}

// finishTools checks what depends on other entries, once every file is merged.
func (l *loader) finishTools() error {
	slices.SortFunc(l.Tools, func(a, b *contract.Tool) int { return strings.Compare(a.Name, b.Name) })
	for _, t := range l.Tools {
		at := l.sites["tools."+t.Name]
		l.applyLock(t)
		if slices.Contains(l.SandboxTools, t.Name) {
			return at.problem("the tool "+t.Name+" has the name of an entry of sandbox_tools", "give the tool another name")
		}
		if err := cmp.Or(l.checkTarget(t, at), l.checkSteps(t, at)); err != nil {
			return err
		}
		if err := l.checkConditions(t, at); err != nil {
			return err
		}
	}
	if err := l.finishContent(); err != nil {
		return err
	}
	for _, r := range l.restated {
		if err := l.tighten(r); err != nil {
			return err
		}
	}
	return l.checkUnits()
}

func (l *loader) checkTarget(t *contract.Tool, at site) error {
	name, target := contract.KeyOf(t.Name), l.Target(t.Target)
	switch {
	case t.Target == "":
		return at.problem(name+" has no target", "add target, with the name of an entry under targets")
	case target == nil:
		var names []string
		for _, known := range l.Targets {
			names = append(names, known.Name)
		}
		return at.at("target").problem("there is no target "+quote(t.Target), contract.OrNear(t.Target, names, "declare it under targets"))
	case target.Kind != contract.HTTPTarget && t.Method != "":
		return at.at("request").problem("request applies to an http target only", "remove it")
	case target.Kind == contract.HTTPTarget && t.Method == "":
		return at.problem(name+" has no request", `add one, as in request: "GET /orders/{id}"`)
	case target.Kind == contract.HTTPTarget && t.Pin != "":
		return at.at("pin").problem("an http target has no definitions to pin", "remove it")
	}
	for _, arg := range t.URLs {
		if slices.Contains(t.Text, arg) {
			return at.at("text").problem(quote(arg)+" is under both urls and text", "keep it under urls if the target may follow a URL in it")
		}
	}
	return nil
}

func (l *loader) noTool(name string, at site) error {
	var names []string
	for _, known := range l.Callable() {
		names = append(names, known.Name)
	}
	section, key := contract.SplitName(name)
	return at.problem("there is no "+strings.TrimSuffix(section, "s")+" "+quote(key), contract.OrNear(name, names, "declare it under "+section+", with its target"))
}

func (l *loader) checkSteps(t *contract.Tool, at site) error {
	const addObserve = "add observe, with a tool that reads the state back"
	switch {
	case t.Read && t.Expect != "":
		return at.at("expect").problem("expect applies to a write only", "remove it")
	case t.Read && t.Repeats:
		return at.at("repeats").problem("repeats applies to a write only", "remove it")
	case t.Read && t.Undo != nil:
		return at.at("undo").problem("undo applies to a write only", "remove it")
	case t.Observe == nil && t.Expect != "":
		return at.at("expect").problem("expect needs observe", addObserve)
	case t.Observe == nil && t.Undo != nil && t.Undo.Expect != "":
		return at.at("undo", "expect").problem("undo.expect needs observe", addObserve)
	case t.Observe == nil && t.Approval.Bind != nil:
		return at.at("approval", "bind").problem("approval.bind needs observe", addObserve)
	}
	if t.Observe != nil {
		if read, at := l.Tool(t.Observe.Tool), at.at("observe", "tool"); read == nil || read.IsResource() || read.IsPrompt() {
			return l.noTool(t.Observe.Tool, at)
		} else if !read.Read || read.Observe != nil {
			return at.problem("observe needs a read with no observe of its own, and "+read.Name+" is not one", "name a tool with effect: read")
		}
	}
	if t.Undo != nil {
		if write, at := l.Tool(t.Undo.Tool), at.at("undo", "tool"); write == nil {
			return l.noTool(t.Undo.Tool, at)
		} else if write.Read {
			return at.problem("undo needs a write, and "+write.Name+" is a read", "name a tool with effect: write")
		}
	}
	return nil
}

// checkConditions knows only the schemas in the contract. Those of an MCP server are checked once it has listed them.
func (l *loader) checkConditions(t *contract.Tool, at site) error {
	input := t.Input
	if input == nil && t.Method != "" {
		input = []byte(contract.NoArguments)
	}
	args, err := condition.ParseSchema(input)
	if err != nil {
		return err
	}
	if args != nil {
		args.Open = true
		if err := checkQuery(t, args); err != nil {
			return at.at("request").locate(err)
		}
	}
	var state *condition.Schema
	if t.Observe != nil {
		if state, err = condition.ParseSchema(l.Tool(t.Observe.Tool).Output); err != nil {
			return err
		}
	}
	_, err = t.Compile(args, state)
	if e, ok := errors.AsType[*contract.KeyError](err); ok {
		return at.at(strings.SplitN(e.Key, ".", 2)...).problem(e.Error(),
			"arguments are declared under input, and the fields of before and after under the observe tool's output")
	}
	return err
}

// checkQuery refuses an argument that would be sent beside a fixed parameter of the same name.
func checkQuery(t *contract.Tool, args *condition.Schema) error {
	_, query, _ := strings.Cut(t.Path, "?")
	fixed, err := url.ParseQuery(query)
	if err != nil {
		return problem("the query of the request is malformed", "write it as name=value&name=value, with % escapes")
	}
	for name := range fixed {
		if args.Declares(name) == nil && !slices.Contains(t.PathArgs(), name) && !slices.Contains([]string{"POST", "PUT", "PATCH"}, t.Method) {
			return problem("an argument could replace the fixed parameter "+quote(name), "take it out of the query, or out of what input accepts")
		}
	}
	return nil
}

func (l *loader) tighten(r restatement) error {
	t := l.Tool(r.Name)
	if t == nil {
		return l.noTool(r.Name, r.at)
	}
	// Each part must compile alone, or one could close the bracket around the other.
	alone := *t
	alone.Allow, alone.Approve = r.Allow, r.Approve
	if err := l.checkConditions(&alone, r.at); err != nil {
		return err
	}
	t.Allow = joined(t.Allow, "&&", r.Allow)
	if r.Approve != "" {
		t.Approve = joined(cmp.Or(t.Approve, strconv.FormatBool(!t.Read)), "||", r.Approve)
	}
	return l.checkConditions(t, r.at)
}

func joined(a, operator, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	bracket := func(s string) string {
		if strings.Contains(s, "//") { // it may end in a comment
			s += "\n"
		}
		return "(" + s + ")"
	}
	return bracket(a) + " " + operator + " " + bracket(b)
}
