package toolimport

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// fields is a mapping that keeps its order.
type fields []field

type field struct {
	key   string
	value any
}

// with adds a key, unless its value is empty.
func (f fields) with(key string, value any) fields {
	if slices.Contains([]string{`""`, "[]", "{}", "false", "null"}, flow(value)) {
		return f
	}
	return append(f, field{key, value})
}

// flow writes a value as one line of YAML, from which no text can break out.
func flow(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return "null"
	case string:
		return word(v)
	case []string:
		for _, item := range v {
			parts = append(parts, word(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case []any:
		for _, item := range v {
			parts = append(parts, flow(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case object:
		for _, key := range sortedKeys(v) {
			parts = append(parts, word(key)+": "+flow(v[key]))
		}
	case fields:
		for _, f := range v {
			parts = append(parts, word(f.key)+": "+flow(f.value))
		}
	default:
		return fmt.Sprint(v)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func isWordRune(r rune) bool {
	return r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_')
}

func word(s string) string {
	plain := s != "" && (unicode.IsLetter(rune(s[0])) || s[0] == '/') &&
		!strings.ContainsFunc(s, func(r rune) bool { return !isWordRune(r) && !strings.ContainsRune("./-", r) }) &&
		!slices.Contains(strings.Fields("true false null yes no on off y n"), strings.ToLower(s))
	if plain {
		return s
	}
	return strconv.Quote(s)
}

// entryName makes a name that a target or a tool can have.
func entryName(s string) string {
	s = strings.Join(strings.FieldsFunc(norm.NFD.String(s), unicode.IsMark), "") // letters without their accents
	words := strings.FieldsFunc(s, func(r rune) bool { return !isWordRune(r) && r != '-' })
	return fmt.Sprintf("%.64s", strings.Join(words, "_"))
}

func isVariable(s string) bool {
	return s != "" && !unicode.IsDigit(rune(s[0])) && !strings.ContainsFunc(s, func(r rune) bool { return !isWordRune(r) })
}

func variableName(s string) string {
	name := strings.ToUpper(strings.Join(strings.FieldsFunc(s, func(r rune) bool { return !isWordRune(r) || r == '_' }), "_"))
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

// claim takes the first name that is free: the wanted one, then the other, then that with a number.
func claim(taken map[string]bool, wanted, other string) string {
	name := wanted
	for n := 1; name == "" || taken[name]; n++ {
		name = other
		if n > 1 {
			name = fmt.Sprintf("%.58s_%d", other, n)
		}
	}
	taken[name] = true
	return name
}

func (t *Target) list(section, name string, entry fields) {
	if t.entries == nil {
		t.entries = map[string][]string{}
	}
	t.entries[section] = append(t.entries[section], "  "+word(name)+": "+flow(entry)+"\n")
}

// AskSignIn has a remote server take a sign-in, unless it does already or cannot be sent a token safely.
func (t *Target) AskSignIn() {
	if _, loopback := endpoint(t.URL); !loopback && !strings.HasPrefix(t.URL, "https:") || slices.ContainsFunc(t.how, func(f field) bool { return f.key == "oauth" }) {
		return
	}
	t.how = append(t.how, field{"oauth", fields{}})
}

// short writes a path in the home folder from ~.
func (p *Plan) short(path string) string {
	if rel, err := filepath.Rel(p.Host.Home, path); err == nil && filepath.IsLocal(rel) && rel != "." {
		return "~/" + filepath.ToSlash(rel)
	}
	return path
}

// Text returns a contract with these targets, and with a lock file if one is named.
func (p *Plan) Text(lock string, targets ...*Target) string {
	text := "# Drafted by cordon tools --import. Each write waits for approval. A read is one by its server's word: check that.\nversion: 1\n"
	if lock != "" {
		text += "lock: " + word(lock) + "\n"
	}
	if slices.ContainsFunc(targets, func(t *Target) bool { return t.production }) {
		text += "environments: [sandbox, production]\n"
	}
	sections := map[string][]string{}
	for _, t := range targets {
		for _, s := range t.Secrets {
			from := "env:" + s.variable
			if s.File != "" {
				from = "file:" + p.short(s.File)
			}
			entry := fields{{"from", from}, {"hosts", s.hosts}}.with("in", s.in).with("plain_http", s.plainHTTP)
			sections["secrets"] = append(sections["secrets"], "  "+word(s.Name)+": "+flow(entry)+"\n")
		}
		sections["targets"] = append(sections["targets"], t.text())
		for section, lines := range t.entries {
			sections[section] = append(sections[section], lines...)
		}
	}
	for _, section := range []string{"secrets", "targets", "tools", "resources", "prompts"} {
		if lines := sections[section]; len(lines) > 0 {
			text += section + ":\n" + strings.Join(lines, "")
		}
	}
	return text
}

func (t *Target) text() string {
	environment := "sandbox"
	if t.production {
		environment = "production"
	}
	text := "  " + word(t.Name) + ": " + flow(fields{{t.kind, t.how}, {"environment", environment}}.with("timeout", t.timeout))
	if len(t.reach) > 0 {
		text = strings.TrimSuffix(text, "}") + ",\n    reach: " + flow(t.reach) + "}"
	}
	return text + "\n"
}

// A Client is a family of MCP clients whose settings have one form.
type Client string

// The clients. Cursor has Claude's form.
const (
	Claude Client = "claude"
	Codex  Client = "codex"
	VSCode Client = "vscode"
)

// Entry returns the settings that point the client at Cordon.
func (p *Plan) Entry(program string) string {
	server := object{"command": program, "args": []string{"mcp", "-c", p.Contract}}
	var variables []string
	env := object{}
	for _, t := range p.Targets {
		variables = append(variables, sortedKeys(t.Passed)...)
		for _, s := range t.Secrets {
			if s.File == "" {
				variables = append(variables, s.variable)
			}
		}
	}
	variables = slices.Compact(slices.Sorted(slices.Values(variables)))
	key, reference := "mcpServers", "${%s}"
	if p.Client == VSCode {
		key, server["type"] = "servers", "stdio"
	}
	if p.Client == VSCode || filepath.Base(filepath.Dir(p.File)) == ".cursor" {
		reference = "${env:%s}"
	}
	for _, name := range variables {
		env[name] = fmt.Sprintf(reference, name)
	}
	if p.Client == Codex { // JSON's strings and lists are TOML's too
		text := fmt.Sprintf("[mcp_servers.cordon]\ncommand = %s\nargs = %s\nstartup_timeout_sec = 120\n", asJSON(program), asJSON(server["args"]))
		if len(variables) > 0 {
			text += "env_vars = " + asJSON(variables) + "\n"
		}
		return text
	} else if len(env) > 0 && filepath.Base(p.File) != "claude_desktop_config.json" { // which fills in no variables
		server["env"] = env
	}
	return asJSON(object{key: object{"cordon": server}}) + "\n"
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // it holds only strings
	return string(text)
}
