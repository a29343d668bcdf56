package toolimport

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

const (
	maxReferences = 32   // in a row
	maxDocuments  = 1000 // files
	maxNesting    = 10   // of schemas; what lies deeper is left to the API to check
	maxValues     = 5000 // schemas in one operation
	maxBrief      = 200  // characters of a description
)

// A node is a mapping of a document, with the file from which its references start.
type node struct {
	object object
	file   string
}

func (n node) at(key string) node { return node{asObject(n.object[key]), n.file} }

func (n node) list(key string) (all []node) {
	for _, item := range asList(n.object[key]) {
		all = append(all, node{asObject(item), n.file})
	}
	return all
}

// follow returns what a node refers to. Keys beside a $ref come before those of its target.
func (a *api) follow(n node) (node, error) {
	for range maxReferences {
		ref, isRef := n.object["$ref"].(string)
		if !isRef {
			return n, nil
		}
		next, err := a.find(n.file, ref)
		if err != nil {
			return node{}, fmt.Errorf("$ref %.100q: %w", strings.SplitN(ref, "?", 2)[0], err)
		}
		merged := maps.Clone(next.object)
		for key, value := range n.object {
			if key != "$ref" {
				merged[key] = value
			}
		}
		n = node{merged, next.file}
	}
	return node{}, errors.New("its references form a circle")
}

func (a *api) find(file, ref string) (node, error) {
	u, err := url.Parse(ref)
	if err != nil || u.Scheme != "" || u.Host != "" {
		return node{}, errors.New("nothing is fetched; bundle the document first")
	} else if u.Path != "" {
		file = filepath.Join(filepath.Dir(file), filepath.FromSlash(u.Path))
	}
	if a.files[file] == nil {
		if !hostfs.Within(hostfs.Resolved(file), hostfs.Resolved(filepath.Dir(a.File))) || !hostfs.Exists(file) || len(a.files) >= maxDocuments {
			return node{}, fmt.Errorf("it is not one of up to %d files in the document's folder", maxDocuments)
		}
		raw := hostfs.Head(file, MaxSize+1)
		if len(raw) > MaxSize {
			return node{}, errors.New("the file is over 32 MiB")
		} else if a.files[file], err = decode(file, raw); err != nil {
			return node{}, err
		}
	}
	var at any = a.files[file]
	for _, step := range strings.Split(u.Fragment, "/")[1:] {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(asList(at)) {
			at = asList(at)[i]
		} else {
			at = asObject(at)[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		}
	}
	if asObject(at) == nil || u.Fragment != "" && u.Fragment[0] != '/' {
		return node{}, errors.New("it leads nowhere")
	}
	return node{asObject(at), file}, nil
}

// kept are the keywords that are copied as they are. Examples and defaults are not, as they are where credentials turn up.
const kept = "type enum const required pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf " +
	"minLength maxLength minItems maxItems uniqueItems minProperties maxProperties"

// schema returns a schema of draft 2020-12 with no references. within has those of the schemas around it; where one recurs, anything is accepted.
func (a *api) schema(given any, file string, within []string) (any, error) {
	if allowed, ok := given.(bool); ok {
		return allowed, nil
	}
	ref := asText(asObject(given)["$ref"])
	if a.values++; a.values > maxValues {
		return nil, fmt.Errorf("its arguments have more than %d schemas", maxValues)
	} else if ref != "" && slices.Contains(within, file+ref) || len(within) >= maxNesting {
		return object{}, nil
	}
	within = append(slices.Clip(within), file+ref)
	n, err := a.follow(node{asObject(given), file})
	if err != nil {
		return nil, err
	}
	out := plainKeywords(n.object)
	for _, key := range []string{"items", "additionalProperties", "not"} {
		if n.object[key] != nil {
			if out[key], err = a.schema(n.object[key], n.file, within); err != nil {
				return nil, err
			}
		}
	}
	// Without its discriminator, the branches of a oneOf may overlap.
	for _, key := range [][2]string{{"allOf", "allOf"}, {"anyOf", "anyOf"}, {"oneOf", "anyOf"}, {"prefixItems", "prefixItems"}} {
		for _, branch := range asList(n.object[key[0]]) {
			converted, err := a.schema(branch, n.file, within)
			if err != nil {
				return nil, err
			}
			out[key[1]] = append(asList(out[key[1]]), converted)
		}
	}
	if err := a.addProperties(n, out, within); err != nil {
		return nil, err
	} else if n.object["nullable"] == true && out["type"] == nil {
		return object{"anyOf": []any{out, object{"type": "null"}}}, nil
	}
	return out, nil
}

// addProperties leaves out those that only an answer has.
func (a *api) addProperties(n node, out object, within []string) (err error) {
	properties := object{}
	for name, property := range asObject(n.object["properties"]) {
		if target, _ := a.follow(node{asObject(property), n.file}); target.object["readOnly"] == true {
			out["required"] = slices.DeleteFunc(slices.Clone(asList(out["required"])), func(required any) bool { return asText(required) == name })
		} else if properties[name], err = a.schema(property, n.file, within); err != nil {
			return err
		}
	}
	if asObject(n.object["properties"]) != nil {
		out["properties"] = properties
	}
	if len(asList(out["required"])) == 0 {
		delete(out, "required")
	}
	return nil
}

// plainKeywords copies those that hold no schema, with OpenAPI 3.0's own written as JSON Schema has them.
func plainKeywords(in object) object {
	out := object{}
	for key := range strings.FieldsSeq(kept) {
		if value, found := in[key]; found {
			out[key] = value
		}
	}
	for flag, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if on, isFlag := out[flag].(bool); isFlag {
			delete(out, flag)
			if on && out[bound] != nil {
				out[flag] = out[bound]
				delete(out, bound)
			}
		}
		for _, key := range []string{flag, bound} { // the limits of a 64-bit type say nothing, and JSON does not keep them
			if limit, err := strconv.ParseFloat(asText(out[key]), 64); err == nil && max(limit, -limit) >= 1<<53 {
				delete(out, key)
			}
		}
	}
	if kind, ok := out["type"].(string); ok && in["nullable"] == true {
		out["type"] = []any{kind, "null"}
	}
	if format := asText(in["format"]); slices.Contains(strings.Fields("date date-time email uuid uri"), format) {
		out["format"] = format
	}
	if about := brief(asText(in["description"])); about != "" {
		out["description"] = about
	}
	return out
}

// brief returns the start of a description on one line, or nothing if it shows a credential.
func brief(text string) string {
	if len(credential.InText(text)) > 0 {
		return ""
	}
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n\n")
	return fmt.Sprintf("%.*s", maxBrief, strings.Join(strings.Fields(text), " "))
}
