//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cordon-run/cordon/internal/frontend/cli"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

var update = flag.Bool("update", false, "add what is new to testdata/surface.txt")

const module = "github.com/cordon-run/cordon"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func commandsOf(c *cobra.Command) (lines []string) {
	if c.Hidden {
		return nil
	}
	lines = []string{"command " + c.CommandPath()}
	c.LocalFlags().VisitAll(func(f *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("flag %s --%s %s", c.CommandPath(), f.Name, f.Value.Type()))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("flag %s -%s", c.CommandPath(), f.Shorthand))
		}
	})
	for _, child := range c.Commands() {
		lines = append(lines, commandsOf(child)...)
	}
	return lines
}

// keysOf lists the properties that a JSON Schema names, at any depth.
func keysOf(path string, schema any) (lines []string) {
	switch schema := schema.(type) {
	case []any:
		for _, choice := range schema {
			lines = append(lines, keysOf(path, choice)...)
		}
	case map[string]any:
		properties, _ := schema["properties"].(map[string]any)
		for name, inner := range properties {
			lines = append(append(lines, path+"."+name), keysOf(path+"."+name, inner)...)
		}
		values, _ := schema["enum"].([]any)
		for _, value := range values {
			lines = append(lines, fmt.Sprint(path, " = ", value))
		}
		for key, step := range map[string]string{"items": "[]", "additionalProperties": ".*", "anyOf": "", "oneOf": "", "allOf": ""} {
			lines = append(lines, keysOf(path+step, schema[key])...)
		}
	}
	return lines
}

// The server's own test holds this document to the routes that are served.
func routes() (lines []string) {
	var api struct {
		Paths      map[string]map[string]any
		Components struct{ Schemas map[string]any }
	}
	must(0, json.Unmarshal(must(os.ReadFile("../../internal/frontend/server/openapi.json")), &api))
	for path, methods := range api.Paths {
		for method, operation := range methods {
			route := "route " + strings.ToUpper(method) + " " + path
			lines = append(lines, route)
			described, _ := operation.(map[string]any)
			parameters, _ := described["parameters"].([]any)
			for _, p := range parameters {
				lines = append(lines, fmt.Sprint(route, " takes ", cmp.Or(p.(map[string]any)["name"], p.(map[string]any)["$ref"])))
			}
		}
	}
	for name, schema := range api.Components.Schemas {
		lines = append(lines, keysOf("json "+name, schema)...)
	}
	return lines
}

// spell leaves out the names of parameters, which callers do not depend on.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	var parts [2][]string
	for i, tuple := range []*types.Tuple{signature.Params(), signature.Results()} {
		for v := range tuple.Variables() {
			parts[i] = append(parts[i], spell(v.Type()))
		}
	}
	return fmt.Sprintf("func(%s%s) (%s)", strings.Join(parts[0], ", "), map[bool]string{true: "..."}[signature.Variadic()], strings.Join(parts[1], ", "))
}

func apiOf(path string) (lines []string) {
	p := must(importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(string(must(exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()))))
	}).Import(path))
	for _, name := range p.Scope().Names() {
		o, prefix := p.Scope().Lookup(name), "go "+p.Name()+"."+name
		if !o.Exported() {
			continue
		} else if _, isType := o.(*types.TypeName); !isType {
			lines = append(lines, prefix+" "+spell(o.Type()))
			if constant, ok := o.(*types.Const); ok {
				lines = append(lines, prefix+" = "+constant.Val().ExactString())
			}
			continue
		}
		lines = append(lines, prefix)
		for method := range types.NewMethodSet(types.NewPointer(o.Type())).Methods() {
			if method.Obj().Exported() {
				lines = append(lines, prefix+"."+method.Obj().Name()+" "+spell(method.Type()))
			}
		}
		switch t := o.Type().Underlying().(type) {
		case *types.Struct:
			for i := range t.NumFields() {
				if field := t.Field(i); field.Exported() {
					lines = append(lines, prefix+"."+field.Name()+" "+spell(field.Type()))
					if key, _, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ","); key != "" {
						lines = append(lines, prefix+"."+field.Name()+" as "+key)
					}
				}
			}
		case *types.Interface: // on one line, as a new method breaks those who implement it
			line := prefix + " interface"
			for method := range t.Methods() {
				line += " " + method.Name() + " " + spell(method.Type()) + ";"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// userName returns the name by which users know the thing that a line of the surface describes.
func userName(line string) string {
	kind, rest, _ := strings.Cut(line, " ")
	words := strings.Fields(rest)
	switch kind {
	case "command":
		return rest
	case "flag":
		return words[slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") })]
	case "route":
		return words[0] + " " + words[1]
	}
	return strings.TrimPrefix(words[0], "contract.")
}

// hasUpgradeStep reports whether a row under one of the changelog's "Upgrading" headings has a line's name as code.
func hasUpgradeStep(changelog, line string) bool {
	return slices.ContainsFunc(strings.Split(changelog, "\n#"), func(section string) bool {
		return strings.HasPrefix(strings.TrimLeft(section, "# "), "Upgrading") && strings.Contains(section, "`"+userName(line)+"`")
	})
}

func TestUpgradeStepMustNameWhatGoes(t *testing.T) {
	const changelog = "# Changelog\n\n### Added\n\n- `--new`\n\n### Upgrading: all\n\n| `--old`, `files.old` and `GET /v1/old` are gone | Use the new ones |\n"
	for line, want := range map[string]bool{
		"flag cordon run --old bool": true, "key contract.files.old": true, "route GET /v1/old takes id": true,
		"flag cordon run --new bool": false, "key contract.files": false, "command cordon old": false,
	} {
		if hasUpgradeStep(changelog, line) != want {
			t.Errorf("%s: want %v", line, want)
		}
	}
}

func TestNothingPublicGoesWithoutAnUpgradeStep(t *testing.T) {
	const file = "testdata/surface.txt"
	var schema any
	must(0, json.Unmarshal(contractfile.Schema(), &schema))
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	now := slices.Concat(commandsOf(root), routes(), keysOf("key contract", schema), apiOf(module), apiOf(module+"/adapter"))
	kept := slices.Collect(strings.FieldsFuncSeq(string(must(os.ReadFile(file))), func(r rune) bool { return r == '\n' }))
	changelog := strings.SplitAfter(string(must(os.ReadFile("../../CHANGELOG.md"))), "\n## ")[1] // what is yet to be released
	kept = slices.DeleteFunc(kept, func(line string) bool {
		gone := !slices.Contains(now, line)
		if gone && !hasUpgradeStep(changelog, line) {
			t.Errorf("gone or changed, and no upgrade step in CHANGELOG.md names `%s`: %s", userName(line), line)
			return false
		}
		return gone
	})
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(kept, now))))
	if *update {
		must(0, os.WriteFile(file, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if len(all) > len(kept) {
		t.Errorf("%d things are new; record them with -update", len(all)-len(kept))
	}
}
