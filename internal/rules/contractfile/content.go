package contractfile

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func resourcesTable() shape {
	return contentTable(contract.ResourcePrefix, `{target: notes, uri: "notes://pages/{id}"}`,
		key{"uri", "Its URI, or a URI template, whose variables are its arguments.", textual(`"notes://pages/{id}"`, "", (*file).setURI)})
}

func promptsTable() shape {
	return contentTable(contract.PromptPrefix, "{target: notes}",
		key{"name", "The target's name for it. Default: its key.", textual("summarize", "", func(f *file, s string) error {
			err := setText(&s, s)
			f.tool.Upstream = contract.PromptPrefix + s
			return err
		})})
}

// contentTable is the shape of resources or of prompts. place is the key that says which one an entry means.
func contentTable(prefix, example string, place key) shape {
	names := func(field func(*contract.Tool) *[]string) shape { return listOf(toolListItem("body", field)) }
	fields := section(
		key{"target", "The MCP server that has it.", textual("notes", "", func(f *file, s string) error { return setText(&f.tool.Target, s) })},
		place,
		key{"description", "What the agent is told of it.", textual("A page of notes", "", func(f *file, s string) error { return setText(&f.tool.Description, s) })},
		key{"pin", "The digest that the target's definition of it must have.", textual(`"sha256:..."`, `^sha256:[0-9a-f]{64}$`, (*file).setToolPin)},
		key{"urls", "Arguments that may hold URLs that network.allow covers.", names(func(t *contract.Tool) *[]string { return &t.URLs })},
		key{"text", "Arguments in which the target follows no URL.", names(func(t *contract.Tool) *[]string { return &t.Text })},
		key{"allow", "A condition that each read must meet. Default: true.", expression(func(t *contract.Tool) *string { return &t.Allow })},
		key{"cost", "What a read spends, by unit.", table("{cents: 1}", entryPattern, entryName, costShape)},
	)
	fields.schema["type"] = "object"
	return table("{page: "+example+"}", entryPattern, entryName, func(own string) shape {
		return shape{fields.schema, example, func(f *file, name string, n *node) error {
			f.tool = &contract.Tool{Name: prefix + own, Upstream: prefix + own, Read: true, Approval: contract.Approval{Expires: contract.DefaultExpiry, Count: 1}}
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			if len(n.keys) == 1 && n.keys[0].text == "allow" {
				f.restated = append(f.restated, restatement{f.tool, f.site(n)})
				return nil
			}
			f.Content = append(f.Content, f.tool)
			return f.claim(name, n, "to tighten it, restate it with allow alone; else rename one of the two")
		}}
	})
}

func (f *file) setURI(s string) (err error) {
	f.tool.Upstream = contract.ResourcePrefix + s
	if f.tool.Input, err = contract.URIArguments(s); err != nil {
		return problem(quote(s)+" cannot name a resource: "+err.Error(), `write it like this: "notes://index" or "notes://pages/{id}"`)
	}
	return nil
}

// finishContent checks the resources and prompts, once every file is merged.
func (l *loader) finishContent() error {
	slices.SortFunc(l.Content, func(a, b *contract.Tool) int { return strings.Compare(a.Name, b.Name) })
	listed := map[string]string{} // by URI
	for _, t := range l.Content {
		name := contract.KeyOf(t.Name)
		at := l.sites[name]
		l.applyLock(t)
		if target := l.Target(t.Target); target != nil && target.Kind != contract.MCPTarget {
			return at.at("target").problem(name+" needs an mcp target, and "+target.Name+" is not one", "list it under tools, with effect: read")
		} else if err := l.checkTarget(t, at); err != nil {
			return err
		}
		if t.IsResource() {
			if t.Input == nil {
				return at.problem(name+" has no uri", `add one, as in uri: "notes://index"`)
			} else if other := listed[t.URI()]; other != "" {
				return at.at("uri").problem(name+" has the uri of "+other, "keep one of the two")
			}
			listed[t.URI()] = name
		}
		if err := l.checkConditions(t, at); err != nil {
			return err
		}
	}
	return nil
}
