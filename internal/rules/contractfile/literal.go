package contractfile

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// checkLiterals refuses a file with a credential in it, since a contract is committed, stored
// and put in proofs. It comes before the other checks, whose messages quote what they refuse.
// root is nil if the text is not valid YAML.
func checkLiterals(text string, root *node) error {
	err := findLiteral(text, root)
	if e, ok := errors.AsType[*contract.Error](err); ok && root.keyAt(position{e.Line, e.Column}) == "verify" {
		e.Hint = "take it out: a verifier has no network and no secrets. If it needs the value itself, " +
			"keep that in a file outside the workspace, list the file under files.read (the run can then read it too), and have the verifier read it"
	}
	return err
}

// keyAt returns the last key of a mapping that begins at or before a position.
func (n *node) keyAt(at position) (name string) {
	if n == nil {
		return ""
	}
	for _, key := range n.keys {
		if key.line < at.line || key.line == at.line && key.column <= at.column {
			name = key.text
		}
	}
	return name
}

func findLiteral(text string, root *node) error {
	if root != nil {
		if err := root.checkLiterals("", nil); err != nil {
			return err
		}
	}
	for _, found := range credential.InFile(contract.FileName, []byte(text)) {
		// A tool's arguments are built by expressions, and a target names its secret.
		value := text[found.Start:found.End]
		if found.Prefix == 0 && (strings.Contains(value, "args.") || strings.Contains(value, "state.") || root.declares(value)) {
			continue
		}
		before := text[:found.Start]
		at := position{strings.Count(before, "\n") + 1, len([]rune(before[strings.LastIndexByte(before, '\n')+1:])) + 1}
		return literalAt(at, found.Name)
	}
	return nil
}

func (n *node) declares(secret string) bool {
	return n != nil && n.get("secrets") != nil && n.get("secrets").get(secret) != nil
}

// checkLiterals reads values as what they are for, which the file's text does not show.
func (n *node) checkLiterals(key string, parent *node) error {
	var found []credential.Finding
	switch {
	case n.kind == list && (key == "run" || key == "command"):
		words := make([]string, len(n.items))
		for i, item := range n.items {
			words[i] = item.text
		}
		found = slices.Concat(credential.InArguments(words)...)
	case n.kind == text && strings.HasPrefix(key, "~/"): // a seed
		found = credential.InFile(key, []byte(n.text))
	case n.kind == text && key == "paths" && parent.get("host") != nil:
		found = credential.InText("https://" + parent.get("host").text + n.text)
	case n.kind == text && credential.Kind(n.text) != "": // escapes and folded lines are undone here
		found = []credential.Finding{{Name: key}}
	}
	if len(found) > 0 {
		return literalAt(n.position, found[0].Name)
	}
	for i, item := range n.items {
		inner, within := key, parent
		if n.kind == mapping {
			inner, within = n.keys[i].text, n
		}
		if err := item.checkLiterals(inner, within); err != nil {
			return err
		}
	}
	return nil
}

func literalAt(at position, name string) error {
	if _, err := variableName(name); err != nil || name != strings.ToUpper(name) || len(credential.InText(name)) > 0 {
		name = ""
	}
	name = cmp.Or(name, "API_KEY")
	return at.problem("a credential is written here, and a contract is stored and shared",
		"take it out, set $"+name+" where you start Cordon, and write: secrets: {"+name+`: {from: "env:`+name+`", hosts: [HOST]}}; `+
			"${"+name+"} then stands for it. For a value that the run may read, use env.pass")
}
