package contractfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	maxReviewers = 5

	reservedPrefix = "cordon_"
)

func toolsTable() shape {
	const example = "{target: notes, effect: read}"
	word := func(example string, field func(*contract.Tool) *string) shape {
		return textual(example, "", func(f *file, s string) error { return setText(field(f.tool), s) })
	}
	names := func(field func(*contract.Tool) *[]string) shape { return listOf(toolListItem("body", field)) }
	fields := section(
		key{"target", "The target that carries it out.", word("notes", func(t *contract.Tool) *string { return &t.Target })},
		key{"effect", "Default: write.", choice([]string{"read", "write"}, func(f *file, effect string) { f.tool.Read = effect == "read" })},
		key{"name", "The target's name for it. Default: its key.", word("search", func(t *contract.Tool) *string { return &t.Upstream })},
		key{"description", "What the agent is told of it.", word("Finds notes", func(t *contract.Tool) *string { return &t.Description })},
		key{"why", "The reason for allowing it, shown to reviewers.", word("Customers return goods", func(t *contract.Tool) *string { return &t.Why })},
		key{"hidden", "It serves observe and undo only.", yesOrNo(func(f *file, on bool) { f.tool.Hidden = on })},
		key{"repeats", "An identical write without a key is meant, as a second key press is, and is no retry.", yesOrNo(func(f *file, on bool) { f.tool.Repeats = on })},
		key{"pin", "The digest that the target's definition of it must have.", textual(`"sha256:..."`, `^sha256:[0-9a-f]{64}$`, (*file).setToolPin)},
		key{"request", "For an http target: the method and path. {name} is an argument.", textual(`"GET /orders/{id}"`, `^[A-Z]+ +/`, (*file).setRequest)},
		key{"input", "A JSON Schema of its arguments.", jsonSchema(func(t *contract.Tool) *json.RawMessage { return &t.Input })},
		key{"output", "A JSON Schema of its result.", jsonSchema(func(t *contract.Tool) *json.RawMessage { return &t.Output })},
		key{"urls", "Arguments that may hold URLs that network.allow covers.", names(func(t *contract.Tool) *[]string { return &t.URLs })},
		key{"text", "Arguments in which the target follows no URL.", names(func(t *contract.Tool) *[]string { return &t.Text })},
		key{"observe", "The read that gives before and after.", stepSection(func(t *contract.Tool) **contract.Step { return &t.Observe })},
		key{"allow", "A condition that each call must meet. Default: true.", expression(func(t *contract.Tool) *string { return &t.Allow })},
		key{"approve", "When a reviewer must agree. Default: true for a write, false for a read.", expression(func(t *contract.Tool) *string { return &t.Approve })},
		key{"approval", "Who must agree, and to what.", approvalSection()},
		key{"cost", "What a call spends, by unit.", table("{cents: args.cents}", entryPattern, entryName, costShape)},
		key{"expect", "What must hold after the write.", expression(func(t *contract.Tool) *string { return &t.Expect })},
		key{"undo", "The write that reverses it.", stepSection(func(t *contract.Tool) **contract.Step { return &t.Undo },
			key{"when", "Whether it applies. Default: true.", expression(func(t *contract.Tool) *string { return &t.Undo.When })},
			key{"expect", "What must hold afterwards. Default: the bound state is as before.", expression(func(t *contract.Tool) *string { return &t.Undo.Expect })})},
	)
	fields.schema["type"] = "object"
	return table("{search: "+example+"}", entryPattern, toolName, func(tool string) shape {
		return shape{fields.schema, example, func(f *file, name string, n *node) error {
			f.tool = &contract.Tool{Name: tool, Upstream: tool, Approval: contract.Approval{Expires: contract.DefaultExpiry, Count: 1}}
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			if len(n.keys) > 0 && !slices.ContainsFunc(n.keys, func(k *node) bool { return k.text != "allow" && k.text != "approve" }) {
				f.restated = append(f.restated, restatement{f.tool, f.site(n)})
				return nil
			}
			f.Tools = append(f.Tools, f.tool)
			return f.claim(name, n, "to tighten it, restate it with allow and approve alone; else rename one of the two")
		}}
	})
}

func toolName(s string) (string, error) {
	if strings.HasPrefix(strings.ToLower(s), reservedPrefix) {
		return "", problem("names that start with "+reservedPrefix+" are reserved", "choose another key, and give the target's name for the tool under name")
	}
	return entryName(s)
}

func setText(field *string, s string) error {
	*field = strings.TrimSpace(s)
	if *field == "" {
		return problem("the value is empty", "give one, or remove the key")
	}
	return nil
}

// setExpression respells YAML's True and FALSE, which CEL does not know.
func setExpression(field *string, s string) error {
	if lower := strings.ToLower(s); lower == "true" || lower == "false" {
		s = lower
	}
	return setText(field, s)
}

func expression(field func(*contract.Tool) *string) shape {
	return verbatim(`'args.cents <= 500'`, func(f *file, s string) error { return setExpression(field(f.tool), s) })
}

func costShape(unit string) shape {
	return verbatim("args.cents", func(f *file, s string) error {
		err := setExpression(&s, s)
		f.tool.Cost = contract.Overlaid(f.tool.Cost, map[string]string{unit: s})
		return err
	})
}

func toolListItem(example string, field func(*contract.Tool) *[]string) shape {
	return textual(example, "", func(f *file, s string) error {
		err := setText(&s, s)
		*field(f.tool) = contract.AddNew(*field(f.tool), s)
		return err
	})
}

func stepSection(step func(*contract.Tool) **contract.Step, more ...key) shape {
	fields := section(append([]key{
		{"tool", "The tool to call.", textual("get_order", entryPattern, func(f *file, s string) error { return setText(&(*step(f.tool)).Tool, s) })},
		{"args", "An expression that gives its arguments. Omitted: none.",
			textual(`'{"id": args.id}'`, "", func(f *file, s string) error { return setText(&(*step(f.tool)).Args, s) })},
	}, more...)...)
	fields.schema["type"], fields.schema["required"] = "object", []string{"tool"}
	return shape{fields.schema, fields.example, func(f *file, name string, n *node) error {
		*step(f.tool) = &contract.Step{}
		return fields.read(f, name, n)
	}}
}

func approvalSection() shape {
	return section(
		key{"expires", "How long a request waits. Default: 24h.", period("24h", func(f *file) *time.Duration { return &f.tool.Approval.Expires })},
		key{"reviewers", "Names or groups. Omitted: any reviewer.",
			nonEmpty(toolListItem("finance", func(t *contract.Tool) *[]string { return &t.Approval.Reviewers }), "list reviewers, or remove the key for any")},
		key{"count", "How many must agree. Default: 1.", whole("2", maxReviewers, (*file).setReviewerCount)},
		key{"bind", "The fields of before that must not change. Omitted: all.",
			nonEmpty(toolListItem("paid", func(t *contract.Tool) *[]string { return &t.Approval.Bind }), "list fields, or remove the key to bind all")},
	)
}

func (f *file) setReviewerCount(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > maxReviewers {
		return problem(quote(s)+" is not a count of reviewers", fmt.Sprintf("write a whole number from 1 to %d", maxReviewers))
	}
	f.tool.Approval.Count = n
	return nil
}

func (f *file) setToolPin(s string) error {
	if !contract.IsDigest(s) {
		return problem(quote(s)+" is not a digest", "write the sha256:... that cordon tools prints")
	}
	f.tool.Pin = s
	return nil
}

func (f *file) setRequest(s string) error {
	words := strings.Fields(s)
	if len(words) != 2 || !contract.IsMethod(words[0]) || words[1][0] != '/' {
		return problem(quote(s)+" is not a method and a path", `write it like this: "GET /orders/{id}"`)
	}
	f.tool.Method, f.tool.Path = words[0], words[1]
	path, query, _ := strings.Cut(words[1], "?")
	for _, name := range f.tool.PathArgs() {
		path = strings.Replace(path, "{"+name+"}", "x", 1)
	}
	switch {
	case strings.ContainsAny(query, "{}#"):
		return problem("the query of a request is fixed", "leave the argument out; those that the path does not name are sent by themselves")
	case strings.ContainsAny(path, `{}#\`), strings.Contains(path, "//"), strings.Contains(path+"/", "/./"), strings.Contains(path+"/", "/../"):
		return problem(quote(words[1])+" could be read in two ways", `write it without //, #, \ and dot segments, and close each {name}`)
	}
	return nil
}

func jsonSchema(field func(*contract.Tool) *json.RawMessage) shape {
	const example = "{type: object, properties: {id: {type: string}}}"
	return shape{schema{"type": "object"}, example, func(f *file, name string, n *node) error {
		if n.kind != mapping {
			return wrongType(name, n, "a mapping", example)
		}
		v, err := n.value()
		if err != nil {
			return err
		}
		*field(f.tool) = canon.Encode(v)
		if _, err := condition.ParseSchema(*field(f.tool)); err != nil {
			return n.problem(fmt.Sprintf("%s is not a usable JSON Schema: %.300s", name, err), "write it like this: "+example)
		}
		return nil
	}}
}

// value returns the node as package canon would read it.
func (n *node) value() (_ any, err error) {
	items := make([]any, len(n.items))
	for i, item := range n.items {
		if items[i], err = item.value(); err != nil {
			return nil, err
		}
	}
	switch n.kind {
	case text:
		return n.text, nil
	case boolean:
		return strings.EqualFold(n.text, "true"), nil
	case number:
		v, err := canon.Parse([]byte(n.text))
		if err != nil {
			return nil, n.problem(quote(n.text)+" is not a number that JSON keeps", "write it in plain digits, or put quotes around it")
		}
		return v, nil
	case list:
		return items, nil
	case mapping:
		members := map[string]any{}
		for i, k := range n.keys {
			members[k.text] = items[i]
		}
		return members, nil
	}
	return nil, nil
}
