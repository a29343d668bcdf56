package toolcall

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// definitions returns what a caller's instance offers under one of a contract's keys: tools, resources or prompts.
func (l *link) definitions(ctx context.Context, caller Owner, section string, since time.Time) (map[string]target.Definition, error) {
	i, done, err := l.use(caller)
	if err != nil {
		return nil, err
	}
	defer done()
	switch library, isLibrary := i.Target.(target.Library); {
	case section == "tools":
		return i.Tools(ctx, since)
	case !isLibrary:
		return nil, nil
	case section == "resources":
		return library.Resources(ctx, since)
	default:
		return library.Prompts(ctx, since)
	}
}

// Content is a resource, a template of resources or a prompt, as MCP lists it.
type Content struct {
	URI         string          `json:"uri,omitempty"`
	URITemplate string          `json:"uriTemplate,omitempty"`
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	MIMEType    string          `json:"mimeType,omitempty"`
	Arguments   json.RawMessage `json:"arguments,omitempty"`
}

func (p *prepared) content() Content {
	var c Content
	_ = json.Unmarshal(p.definition.Annotations, &c) // none, for a resource that its target does not list
	_, key := contract.SplitName(p.spec.Name)
	c.Name, c.Title, c.Description = cmp.Or(c.Name, key), p.definition.Title, cmp.Or(p.spec.Description, p.definition.Description)
	if string(c.Arguments) == "null" {
		c.Arguments = nil
	}
	if p.spec.IsTemplate() {
		c.URITemplate = p.spec.URI()
	} else if p.spec.IsResource() {
		c.URI = p.spec.URI()
	}
	return c
}

// shownContent returns the resources or the prompts that the run's agent may see.
func (s *Session) shownContent(ctx context.Context, e *loadedContract, prefix string, since time.Time) (_ []*prepared, caller Owner) {
	standing, _ := s.gate.Standing() // at worst, the instance that is asked is one that no call uses
	specs := slices.DeleteFunc(slices.Clone(e.contract.Content), func(t *contract.Tool) bool { return !strings.HasPrefix(t.Name, prefix) || !s.has(t.Name) })
	return e.shown(ctx, specs, s.owner(standing), since), s.owner(standing)
}

// Prompts lists those that the run's agent may get, by name.
func (s *Session) Prompts(ctx context.Context) (all []Content) {
	e, done := s.currentContract()
	defer done()
	shown, _ := s.shownContent(ctx, e, contract.PromptPrefix, time.Now())
	for _, p := range shown {
		all = append(all, p.content())
	}
	return all
}

// Resources lists the resources and the templates that the run's agent may read, by URI. Of a resource that
// a target lists and a template covers, it gives the URI alone: the target's words about it are not pinned.
func (s *Session) Resources(ctx context.Context) (resources, templates []Content) {
	e, done := s.currentContract()
	defer done()
	since := time.Now()
	shown, caller := s.shownContent(ctx, e, contract.ResourcePrefix, since)
	covering, links := map[*contract.Tool]*prepared{}, map[*link]bool{}
	for _, p := range shown {
		if p.spec.IsTemplate() {
			templates, covering[p.spec], links[p.link] = append(templates, p.content()), p, true
		} else if p.Permit(policy.Facts{Args: map[string]any{}, Actor: s.Actor}).Allowed() {
			resources = append(resources, p.content())
		}
	}
	for l := range links {
		offered, _ := l.definitions(ctx, caller, "resources", since.Add(-l.spec.Recheck)) // a read says why a target does not answer
		for name := range maps.Keys(offered) {
			_, uri := contract.SplitName(name)
			spec, args := e.contract.ResourceAt(uri)
			if p := covering[spec]; p != nil && p.link == l && p.Admit(args).Allowed() && p.Permit(policy.Facts{Args: args, Actor: s.Actor}).Allowed() {
				resources = append(resources, Content{URI: uri, Name: uri})
			}
		}
	}
	byURI := func(a, b Content) int { return strings.Compare(a.URI+a.URITemplate, b.URI+b.URITemplate) }
	slices.SortFunc(resources, byURI)
	slices.SortFunc(templates, byURI)
	return resources, templates
}

// ResourceRequest returns the request that reads a URI. For one that the run may not read,
// that names no entry, so the gate refuses it on record whether or not the contract lists it.
func (s *Session) ResourceRequest(uri string) Request {
	c, _ := s.Contract()
	if spec, args := c.ResourceAt(uri); spec != nil && s.has(spec.Name) {
		return Request{Tool: spec.Name, Args: args}
	}
	return Request{Tool: fmt.Sprintf("%s<%.100s>", contract.ResourcePrefix, uri)}
}

// MayRead reports whether the run could still read a URI, as far as that is known without asking its target.
func (s *Session) MayRead(uri string) bool {
	e, done := s.currentContract()
	defer done()
	r := s.ResourceRequest(uri)
	t := e.tools[r.Tool]
	if t == nil || s.Live() != nil || s.Lapsed() != nil {
		return false
	}
	rules, err := policy.Compile(e.contract, t.spec, t.spec.Input, nil)
	return err == nil && rules.Permit(policy.Facts{Args: r.Args, Actor: s.Actor}).Allowed()
}
