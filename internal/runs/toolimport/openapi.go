package toolimport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxOperations = 5000

// An api is an OpenAPI document on its way to being a target.
type api struct {
	*Plan
	*Target
	files   map[string]object // the document and those that it refers to, by path
	headers object
	values  int // how many the schemas of the present operation have
}

// An operation is one method of one path.
type operation struct {
	method, path string
	item, own    node
}

func (p *Plan) readAPI(root object) error {
	if !strings.HasPrefix(asText(root["openapi"]), "3") {
		return errors.New("only OpenAPI 3 is read")
	}
	name := fmt.Sprintf("%.32s", strings.ToLower(entryName(asText(asObject(root["info"])["title"]))))
	a := &api{Plan: p, Target: &Target{Name: cmp.Or(name, "api"), kind: "http"}, files: map[string]object{p.File: root}, headers: object{}}
	address := cmp.Or(p.URL, serverURL(root))
	if !strings.Contains(address, "://") {
		return errors.New("it names no server by a whole URL; give one with --url")
	}
	bound, err := a.locate(address)
	if err != nil {
		return err
	}
	operations := a.operations(root)
	if len(operations) > maxOperations {
		return fmt.Errorf("it has more than %d operations; choose some with --only", maxOperations)
	} else if err := a.addSecurity(root, operations, bound); err != nil {
		return err
	}
	a.how = a.how.with("headers", a.headers)
	if err := p.check(a.Target); err != nil {
		return err
	}
	for _, op := range operations {
		if err := a.addOperation(op); err != nil {
			p.Lacks("left out %s %.200q: %v", op.method, op.path, err)
		}
	}
	if err := p.check(a.Target); err != nil {
		return fmt.Errorf("its %d operations do not fit one contract (%w); choose some by name or tag with --only", len(operations), err)
	} else if len(a.entries) > 0 {
		p.Targets = append(p.Targets, a.Target)
	}
	return nil
}

// serverURL returns the first server of a document, a path or an operation, with its variables at their defaults.
func serverURL(owner object) string {
	servers := asList(owner["servers"])
	if len(servers) == 0 {
		return ""
	}
	address := asText(asObject(servers[0])["url"])
	for name, variable := range asObject(asObject(servers[0])["variables"]) {
		address = strings.ReplaceAll(address, "{"+name+"}", asText(asObject(variable)["default"]))
	}
	return address
}

func (a *api) operations(root object) (all []operation) {
	paths := asObject(root["paths"])
	for _, path := range sortedKeys(paths) {
		item, err := a.follow(node{asObject(paths[path]), a.File})
		if err != nil {
			a.Lacks("left out %.200q: %v", path, err)
		}
		for _, method := range []string{"get", "head", "post", "put", "patch", "delete"} {
			own := item.at(method)
			if own.object != nil && a.chosen(append(asTexts(own.object["tags"]), asText(own.object["operationId"]))...) {
				all = append(all, operation{strings.ToUpper(method), path, item, own})
			}
		}
	}
	return all
}

// addSecurity takes the first requirement that headers can meet.
func (a *api) addSecurity(root object, operations []operation, bound Secret) error {
	requirements := slices.Clone(asList(root["security"]))
	for _, op := range operations {
		requirements = append(requirements, asList(op.own.object["security"])...)
	}
	schemes, wanted := node{root, a.File}.at("components").at("securitySchemes"), false
	for _, requirement := range requirements {
		forms := map[string]string{}
		for name := range asObject(requirement) {
			scheme, err := a.follow(schemes.at(name))
			if err != nil {
				return err
			}
			header, prefix := headerOf(scheme.object)
			forms[header], wanted = prefix, true
		}
		if _, unfit := forms[""]; unfit || len(forms) == 0 {
			continue
		}
		for _, header := range sortedKeys(forms) {
			name := variableName(a.Name + "_" + strings.NewReplacer("authorization", "token", "x-", "").Replace(header))
			name, err := a.addSecret(a.Target, name, part{variable: name}, inHeader(bound, header))
			if err != nil {
				return err
			} else if forms[header] == "Basic " {
				a.note("%s: $%s is USER:PASSWORD in base64", a.Name, name)
			}
			a.headers[header] = forms[header] + "${" + name + "}"
		}
		return nil
	}
	if wanted {
		a.Lacks("%s: it takes its credential in no header, so its calls go without one", a.Name)
	}
	return nil
}

// headerOf returns the header in which a security scheme travels, if any, and what comes before the secret.
func headerOf(scheme object) (header, prefix string) {
	kind, how := asText(scheme["type"]), strings.ToLower(asText(scheme["scheme"]))
	switch {
	case kind == "oauth2", kind == "openIdConnect", kind == "http" && how == "bearer":
		return "authorization", "Bearer "
	case kind == "http" && how == "basic":
		return "authorization", "Basic "
	case kind == "apiKey" && scheme["in"] == "header":
		return strings.ToLower(asText(scheme["name"])), ""
	case kind == "apiKey" && scheme["in"] == "cookie":
		return "cookie", asText(scheme["name"]) + "="
	}
	return "", ""
}

// An input gathers the arguments of a tool.
type input struct {
	properties object
	required   []string
	open       any // additionalProperties
}

func (in *input) add(name string, schema any, required bool) error {
	if in.properties[name] != nil {
		return fmt.Errorf("two of its arguments are called %.80q", name)
	}
	in.properties[name] = schema
	if required {
		in.required = append(in.required, name)
	}
	return nil
}

func (a *api) addOperation(op operation) error {
	if own := cmp.Or(serverURL(op.own.object), serverURL(op.item.object)); own != "" && own != serverURL(a.files[a.File]) {
		return errors.New("it has a server of its own")
	}
	a.values = 0
	in := &input{properties: object{}}
	if err := cmp.Or(a.addParameters(op, in), a.addBody(op, in)); err != nil {
		return err
	}
	entry := fields{{"target", a.Name}, {"request", op.method + " " + op.path}}
	if op.method == "GET" || op.method == "HEAD" {
		entry = entry.with("effect", "read")
	}
	entry = entry.with("description", brief(cmp.Or(asText(op.own.object["summary"]), asText(op.own.object["description"]))))
	if len(in.properties) > 0 || in.open != nil {
		entry = entry.with("input", fields{{"type", "object"}}.with("properties", in.properties).with("required", in.required).with("additionalProperties", in.open))
	}
	name := a.toolName(a.Target, cmp.Or(entryName(asText(op.own.object["operationId"])), strings.ToLower(op.method)+op.path))
	return a.listChecked(a.Target, "tools", name, entry, "")
}

func (op operation) hasBody() bool {
	return slices.Contains([]string{"POST", "PUT", "PATCH"}, op.method)
}

// addParameters follows what an HTTP target does: outside the path, arguments are the body if the method has one, and else the query.
func (a *api) addParameters(op operation, in *input) error {
	seen := map[string]bool{}
	for _, given := range slices.Concat(op.own.list("parameters"), op.item.list("parameters")) { // the operation's own come first
		p, err := a.follow(given)
		if err != nil {
			return err
		}
		name, place := asText(p.object["name"]), asText(p.object["in"])
		if seen[place+" "+name] || place == "header" && a.sendsHeader(name) {
			continue
		}
		seen[place+" "+name] = true
		schema, err := a.schema(p.object["schema"], p.file, nil)
		if err != nil {
			return err
		}
		kind, required := asObject(schema)["type"], p.object["required"] == true || place == "path"
		repeated := p.object["explode"] == true || p.object["explode"] == nil && cmp.Or(asText(p.object["style"]), "form") == "form"
		if place != "path" && (place != "query" || op.hasBody() || kind == "object" || kind == "array" && !repeated) {
			if required {
				return fmt.Errorf("Cordon cannot send its %.10s parameter %.80q", place, name) //nolint:staticcheck // a name
			}
			a.note("%s: Cordon cannot send the optional %.10s parameter %.80q, so no tool has it there", a.Name, place, name)
			continue
		}
		if about := brief(asText(p.object["description"])); about != "" && asObject(schema) != nil {
			asObject(schema)["description"] = about
		}
		if err := in.add(name, schema, required); err != nil {
			return err
		}
	}
	return nil
}

// sendsHeader reports whether Cordon fills a header in by itself.
func (a *api) sendsHeader(name string) bool {
	lower := strings.ToLower(name)
	if lower == "idempotency-key" && !slices.ContainsFunc(a.how, func(f field) bool { return f.key == "idempotency_header" }) {
		a.how = a.how.with("idempotency_header", name)
	}
	return a.headers[lower] != nil || slices.Contains([]string{"accept", "content-type", "authorization", "idempotency-key"}, lower)
}

func (a *api) addBody(op operation, in *input) error {
	body, err := a.follow(op.own.at("requestBody"))
	if err != nil || body.object == nil {
		return err
	}
	content := asObject(body.object["content"])
	types := sortedKeys(content)
	i := slices.IndexFunc(types, func(t string) bool { return strings.HasPrefix(t, "application/json") || t == "*/*" })
	if !op.hasBody() && body.object["required"] != true {
		return nil
	} else if i < 0 || !op.hasBody() {
		return errors.New("a body is sent only as application/json, with POST, PUT or PATCH")
	}
	schema, err := a.schema(asObject(content[types[i]])["schema"], body.file, nil)
	if err != nil {
		return err
	}
	merged := &input{properties: object{}}
	if err := merged.merge(asObject(schema), true); err != nil {
		return err
	}
	in.open = merged.open
	if len(merged.properties) == 0 && asObject(schema)["properties"] == nil && asObject(schema)["additionalProperties"] != false {
		in.open = true
	}
	for _, name := range sortedKeys(merged.properties) {
		required := slices.Contains(merged.required, name)
		if in.properties[name] != nil && !required { // the path has it
			continue
		} else if err := in.add(name, merged.properties[name], required); err != nil {
			return err
		}
	}
	return nil
}

// merge flattens a body's schema into one list of arguments, as clients want it. Those of alternatives become optional.
func (in *input) merge(schema object, always bool) error {
	if kinds := append(asTexts(schema["type"]), asText(schema["type"])); schema["type"] != nil && !slices.Contains(kinds, "object") {
		return errors.New("its body is not an object")
	}
	for name, property := range asObject(schema["properties"]) {
		if earlier := in.properties[name]; earlier != nil && flow(earlier) != flow(property) {
			property = object{map[bool]string{true: "allOf", false: "anyOf"}[always]: []any{earlier, property}}
		}
		in.properties[name] = property
	}
	if always {
		in.required = append(in.required, asTexts(schema["required"])...)
	}
	if open := schema["additionalProperties"]; open != nil && open != false {
		in.open = true
	}
	for _, key := range []string{"allOf", "oneOf", "anyOf"} {
		for _, branch := range asList(schema[key]) {
			if err := in.merge(asObject(branch), always && key == "allOf"); err != nil {
				return err
			}
		}
	}
	return nil
}
