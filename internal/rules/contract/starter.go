package contract

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"
)

//go:embed starter.yaml
var starter string

// A Draft is what a new contract holds beyond the starter's comments.
type Draft struct {
	Presets []string
	Image   string // whole lines, which only Text has
	Allow   []DraftRule
	Env     map[string]string
	Seed    map[string]string // by a path that starts with ~/
	// From gives other sources to secrets that the presets declare.
	From map[string]string
}

// A DraftRule is an entry of network.allow with a comment, or the comment alone.
type DraftRule struct{ Spec, Comment string }

// Text returns the draft as a commented contract. A name that a contract cannot have is replaced.
func (d Draft) Text(name string) []byte {
	if !IsName(name) {
		name = "project"
	}
	allow, extends, secrets := d.parts()
	const env = "# env: {pass: [CI], set: {NODE_ENV: test}}\n"
	variables := env
	if len(d.Env) > 0 {
		variables = block("env", "# pass: [CI]\n", pairs("set", d.Env))
	}
	return []byte(strings.NewReplacer(
		"name: NAME\n", "name: "+YamlString(name)+"\n"+extends+d.Image,
		"files:\n", "files:\n"+strings.TrimPrefix(block("files", pairs("seed", d.Seed)), "files:\n"),
		"  allow:\n", "  allow:\n"+allow,
		env, secrets+variables,
	).Replace(starter))
}

// Bare returns the draft as a contract with no name, and nothing of the starter.
func (d Draft) Bare() []byte {
	allow, extends, secrets := d.parts()
	if allow != "" {
		allow = "network:\n  allow:\n" + allow
	}
	return []byte(entry("version", Version) + extends + block("files", pairs("seed", d.Seed)) + allow + secrets + block("env", pairs("set", d.Env)))
}

func (d Draft) parts() (allow, extends, secrets string) {
	for _, rule := range d.Allow {
		allow += "    "
		if rule.Spec != "" {
			allow += "- " + YamlString(rule.Spec) + " "
		}
		allow += "# " + rule.Comment + "\n"
	}
	var sources []string
	for _, secret := range slices.Sorted(maps.Keys(d.From)) {
		sources = append(sources, secret+": {from: "+strconv.Quote(d.From[secret])+"}\n")
	}
	return allow, items("extends", d.Presets, func(name string) string { return "preset:" + name }), block("secrets", sources...)
}
