package toolimport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// maxResources is how many of one server's resources are listed. Some servers offer each row or file as one.
const maxResources = 50

// AddOffer lists a tool, a resource or a prompt of an MCP server, by the name that a contract's Upstream has.
// It leaves out a tool that the settings turn off, and notes anything else that it leaves out.
func (p *Plan) AddOffer(t *Target, upstream string, input, annotations json.RawMessage) (added bool) {
	section, own := contract.SplitName(upstream)
	var name string
	var entry fields
	switch {
	case section == "tools" && !t.wants(own):
		return false
	case section == "tools":
		name, entry = p.toolEntry(t, own, annotations)
	case section == "prompts":
		name, entry = p.contentName(t, section, own), fields{{"target", t.Name}}
		if name != own {
			entry = entry.with("name", own)
		}
	case len(t.entries[section]) == maxResources:
		p.note("%s: only its first %d resources are listed; cordon tools drafts the others", t.Name, maxResources)
		return false
	default:
		var about struct{ Name string }
		_ = json.Unmarshal(annotations, &about) // then its URI names it
		name, entry = p.contentName(t, section, cmp.Or(about.Name, own)), fields{{"target", t.Name}, {"uri", own}}
	}
	if t.URL == "" && section != "resources" { // its reach, not the agent's, bounds the URLs that it can follow
		entry = entry.with("text", freeText(input))
	}
	err := p.listChecked(t, section, name, entry, own)
	if err != nil {
		p.Lacks("%s: left out one of its %s: %v", t.Name, section, err)
	}
	return err == nil
}

// listChecked lists an entry only if a contract can have it.
func (p *Plan) listChecked(t *Target, section, name string, entry fields, uri string) error {
	alone := *t
	alone.entries = nil
	alone.list(section, name, entry)
	if err := p.check(&alone); err != nil {
		return err
	} else if section == "resources" {
		if p.uris[uri] {
			return fmt.Errorf("another server has %.200q", uri)
		}
		p.uris[uri] = true
	}
	t.list(section, name, entry)
	return nil
}

func (p *Plan) contentName(t *Target, section, wanted string) string {
	if p.contentNames[section] == nil {
		p.contentNames[section] = map[string]bool{}
	}
	return claim(p.contentNames[section], entryName(wanted), entryName(t.Name+"_"+wanted))
}

func (p *Plan) toolName(t *Target, upstream string) string {
	wanted := entryName(upstream)
	if strings.HasPrefix(wanted, "cordon_") {
		return claim(p.toolNames, "", entryName("t_"+upstream))
	}
	return claim(p.toolNames, wanted, entryName(strings.TrimPrefix(t.Name+"_"+upstream, "cordon_")))
}

func (p *Plan) toolEntry(t *Target, upstream string, annotations json.RawMessage) (name string, entry fields) {
	var hints struct {
		ReadOnlyHint   bool
		IdempotentHint *bool
	}
	_ = json.Unmarshal(annotations, &hints) // without them it is a write
	name, entry = p.toolName(t, upstream), fields{{"target", t.Name}}
	if name != upstream {
		entry = entry.with("name", upstream)
	}
	if hints.ReadOnlyHint {
		return name, entry.with("effect", "read")
	}
	return name, entry.with("repeats", hints.IdempotentHint != nil && !*hints.IdempotentHint)
}

// freeText names the arguments that could hold a URL.
func freeText(input json.RawMessage) (names []string) {
	var schema object
	_ = json.Unmarshal(input, &schema) // then it has none
	properties := asObject(schema["properties"])
	for _, name := range sortedKeys(properties) {
		property := asObject(properties[name])
		if name != "path" && property["enum"] == nil && !slices.Contains([]string{"number", "integer", "boolean"}, asText(property["type"])) {
			names = append(names, name)
		}
	}
	return names
}
