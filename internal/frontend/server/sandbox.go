package server

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/store"
)

func sandboxRoutes() []route {
	return []route{
		{"POST", "/v1/sandboxes", harnesses, nil, (*exchange).provision}, // an operator's recipe can grant anything on the host
		{"GET", "/v1/sandboxes", harnesses, filtered, (*exchange).listSandboxes},
		{"GET", "/v1/sandboxes/{id}", harnesses, filtered, (*exchange).getSandbox},
		{"POST", "/v1/sandboxes/{id}/renew", harnesses, filtered, withSandbox((*exchange).renewSandbox)},
		{"POST", "/v1/sandboxes/{id}/execute", harnesses, filtered, withSandbox((*exchange).execute)},
		{"GET", "/v1/sandboxes/{id}/tools", harnesses, filtered, withSandbox((*exchange).sandboxTools)},
		{"GET", "/v1/sandboxes/{id}/diff", harnesses, filtered, withSandbox((*exchange).diff)},
		{"DELETE", "/v1/sandboxes/{id}", harnesses, filtered, withSandbox((*exchange).closeSandbox)},
	}
}

// caller goes by the token's role, so that a missing session grants nothing.
func (x *exchange) caller() fleet.Caller {
	if x.token.Role == store.Operator {
		return fleet.Operator(x.asOperator().By, x.token.Tenants)
	}
	return fleet.Agent(x.session)
}

func withSandbox(handle func(*exchange, *fleet.Sandbox) error) func(*exchange) error {
	return func(x *exchange) error {
		return x.Sandboxes.With(x.caller(), x.id, func(b *fleet.Sandbox) error { return handle(x, b) })
	}
}

var recipeFields = []string{"template", "contract", "resources", "continue", "ttl"}

func (f *form) within(name string, known ...string) *form {
	if f.fields[name] == nil {
		return &form{}
	}
	return formOf(f.fields[name], name, known...)
}

func (f *form) recipe() fleet.Recipe {
	resources := f.within("resources", "folder", "git", "files")
	git := resources.within("git", "url", "revision")
	r := fleet.Recipe{
		Template: f.filled("template"), Contract: f.text("contract"), Continue: f.filled("continue"), Lease: f.ttl(),
		Folder: resources.text("folder"), Files: resources.strings("files"),
	}
	if git.fields != nil {
		r.Git = fleet.Repository{URL: git.name("url", 2048), Revision: git.text("revision")}
	}
	for _, inner := range []*form{resources, git} {
		if f.err == nil {
			f.err = inner.err
		}
	}
	return r
}

func (x *exchange) provision() error {
	f := x.form(recipeFields...)
	r := f.recipe()
	if f.err != nil {
		return f.err
	}
	made, err := x.Sandboxes.Provision(x.r.Context(), x.caller(), r)
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, made)
}

func (x *exchange) listSandboxes() error {
	all, err := x.Sandboxes.List(x.caller())
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, object{"sandboxes": append([]fleet.Status{}, all...)})
}

func (x *exchange) getSandbox() error {
	status, err := x.Sandboxes.Get(x.caller(), x.id)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, status)
}

func (x *exchange) renewSandbox(b *fleet.Sandbox) error {
	f := x.form("ttl")
	ttl := f.ttl()
	if f.err != nil {
		return f.err
	} else if err := b.Renew(x.r.Context(), x.caller(), ttl); err != nil {
		return err
	}
	return x.reply(http.StatusOK, b.Status())
}

// input reads an object, a string that holds one, or the shell's command.
func (f *form) input(tool string) object {
	text, isText := f.fields["input"].(string)
	if !isText {
		return f.object("input")
	}
	value, err := canon.Parse([]byte(text))
	if fields, ok := value.(object); ok && err == nil {
		return fields
	} else if tool == "shell" {
		return object{"command": text}
	} else if strings.TrimSpace(text) != "" {
		f.fail("input must be a JSON object, or a string that holds one")
	}
	return nil
}

func (x *exchange) execute(b *fleet.Sandbox) error {
	f := x.form("name", "input")
	name := f.name("name", maxToolName)
	input := f.input(name)
	if f.err != nil {
		return f.err
	}
	o, err := b.Execute(x.r.Context(), x.caller(), name, input)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, o)
}

func (x *exchange) sandboxTools(b *fleet.Sandbox) error {
	offered, err := b.Tools(x.caller())
	if err != nil {
		return err
	}
	var tools []object
	for _, t := range offered {
		tools = append(tools, object{"name": t.Name, "description": t.Description, "read": t.Read, "input": t.Schema()})
	}
	return x.reply(http.StatusOK, object{"tools": tools})
}

// withBytes adds text to an answer, and also in base64 if JSON cannot carry it whole.
func withBytes(to object, name, text string) object {
	to[name] = text
	if !utf8.ValidString(text) {
		to[name+"_base64"] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return to
}

func (x *exchange) diff(b *fleet.Sandbox) error {
	d, err := b.Diff(x.r.Context(), x.caller())
	if err != nil {
		return err
	}
	changes := []object{}
	for _, c := range d.Changes {
		changes = append(changes, withBytes(object{"change": c.Kind, "held": c.Held}, "path", c.Path))
	}
	return x.reply(http.StatusOK, withBytes(object{"run": d.Run, "changes": changes}, "patch", string(d.Patch)))
}

func (x *exchange) closeSandbox(b *fleet.Sandbox) (err error) {
	discard := false
	if query := x.r.URL.Query(); query.Has("discard") {
		if discard, err = strconv.ParseBool(query.Get("discard")); err != nil {
			return invalid("discard must be true or false")
		}
	}
	if discard {
		err = b.Discard(x.r.Context(), x.caller())
	} else {
		err = b.Kill(x.r.Context(), x.caller())
	}
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, b.Status())
}
