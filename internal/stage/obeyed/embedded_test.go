package obeyed

import (
	"strings"
	"testing"
)

func TestChangedHooks(t *testing.T) {
	const (
		node   = `{"scripts": {"prepare": "husky", "test": "a"}, "lint-staged": {"*.js": "a", "*.css": "b"}}`
		python = "[project]\ndependencies = [\n  'a', # why\n]\n[[tool.x]]\nwhen = 1979-05-27 07:32:00\n[tool.autohooks] # hooks\r\npre-commit = ['a']\n"
	)
	for _, c := range []struct{ name, file, before, after, key string }{
		{"a dependency", "package.json", node, `{"lint-staged":{"*.css":"b","*.js":"a"},"dependencies":{"husky":"9"},"scripts":{"test":"b","prepare":"husky"}}`, ""},
		{"a new package", "a/package.json", "", `{"name": "a"}`, ""},
		{"a hook", "package.json", node, strings.Replace(node, `"b"`, `"c"`, 1), "lint-staged"},
		{"a removed hook", "package.json", node, `{"scripts": {"prepare": "husky"}}`, "lint-staged"},
		{"an install script", "package.json", "{}", `{"scripts": {"postinstall": "a"}}`, "scripts.postinstall"},
		{"an escape and a byte order mark", "package.json", "{}", "\ufeff" + `{"h\u0075sky": {"hooks": {"pre-push": "a"}}}`, "husky"},
		{"a repeated key", "package.json", `{"husky": 1}`, `{"husky": 1, "husky": 2}`, "husky"},
		{"malformed", "package.json", "{}", `{"husky": 1,}`, "husky"},
		{"malformed with no hook", "package.json", "{}", `{"name": `, ""},
		{"YAML", "package.yaml", "", "lint-staged: {a: b}", "lint-staged"},
		{"a YAML dependency", "package.yaml", "dependencies: [a]", "dependencies: [a, b]", ""},
		{"a YAML alias", "package.yaml", "", "a: &k lint-staged\n*k : {a: b}", "lint-staged"},
		{"a Python dependency", "pyproject.toml", python, strings.Replace(python, "'a',", "'a', 'autohooks',", 1), ""},
		{"a Python hook", "pyproject.toml", python, strings.Replace(python, "['a']", "['b']", 1), "tool.autohooks"},
		{"a switch", "pyproject.toml", python, python + "on = true", "tool.autohooks"},
		{"an inline table", "pyproject.toml", "", `tool = { "prehook" = { hooks = ["a"] } }`, "tool.prehook"},
		{"a table in a string", "pyproject.toml", python, python + "[x]\na = [\"\"\"a\"\"\"\", '''\n[tool.prehook]\nhooks = 1\n''']", ""},
		{"nested too deep to read", "pyproject.toml", "", "[tool.prehook]\nhooks = " + strings.Repeat("[", 20) + strings.Repeat("]", 20), "tool.prehook"},
		{"a crate", "Cargo.toml", "", "[dependencies]\npre-commit = '1'", ""},
		{"a Rust hook", "Cargo.toml", "", "[package.metadata.precommit]\nfmt = 'a'", "package.metadata.precommit"},
	} {
		why := ChangedHooks(c.file, []byte(c.before), []byte(c.after))
		if !MayEmbedHooks(c.file) || (why == "") != (c.key == "") || !strings.Contains(why, c.key) {
			t.Errorf("%s: got %q, want %q", c.name, why, c.key)
		}
	}
}
