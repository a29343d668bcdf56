package agents

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// A Kind says what a file is to an agent.
type Kind int

// The kinds of file.
const (
	Plain        Kind = iota // it names no others
	Settings                 // it names programs and instructions
	Instructions             // it imports others
	Argument                 // a word of a command: a program, or else data
	Package                  // the folder in which a command runs
	Folder                   // of plugins, skills or memories
	Server                   // not a file, but the URL of an MCP server
	Variable                 // nor this, but the name of a variable
)

// A Need is something that an agent will look for.
type Need struct {
	Path string
	Kind Kind
	// Below is set for the instructions in a folder above the workspace, and is that folder. They
	// may be another project's, so they can import only other instructions from there.
	Below string
}

// commandKeys hold a command, as a line or as its words.
var commandKeys = []string{"command", "args", "notify", "bash", "plugin", "discoveryCommand", "callCommand"}

// pathKeys hold a path, or a list of them.
var pathKeys = []struct {
	keys string
	kind Kind
}{
	{"instructions model_instructions_file experimental_instructions_file experimental_compact_prompt_file model_catalog_json config_file", Instructions},
	{"installLocation cache_path skillDirectories skill_directories skills.paths", Folder},
	{"cwd", Package},
}

// Needs lists what the agents read besides the files that the contract lists.
func (s *Setup) Needs() (needs []Need) {
	for _, a := range s.agents {
		for dir := s.Workspace; dir != "/"; {
			dir = filepath.Dir(dir)
			for name := range strings.FieldsSeq(a.above) {
				needs = append(needs, Need{filepath.Join(dir, name), Instructions, dir})
			}
		}
		switch a.folder {
		case ".claude":
			slug := strings.Map(func(r rune) rune {
				if r >= '0' && r <= '9' || r|0x20 >= 'a' && r|0x20 <= 'z' {
					return r
				}
				return '-'
			}, s.Workspace)
			needs = append(needs, Need{Path: s.Source(".claude/projects/" + slug + "/memory"), Kind: Folder})
		case ".codex":
			profiles, _ := filepath.Glob(s.Source(".codex/*.config.toml"))
			for _, path := range profiles {
				needs = append(needs, Need{Path: path, Kind: Settings})
			}
		case ".gemini":
			needs = append(needs, s.inVariable("GEMINI_SYSTEM_MD", Instructions)...)
		case ".config/opencode":
			needs = slices.Concat(needs, s.inVariable("OPENCODE_CONFIG", Settings), s.inVariable("OPENCODE_CONFIG_DIR", Folder))
		case ".copilot":
			needs = append(needs, s.inVariable("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", Folder)...)
		}
	}
	return needs
}

// inVariable passes on a variable that names files.
func (s *Setup) inVariable(name string, kind Kind) (needs []Need) {
	for path := range strings.SplitSeq(s.Getenv(name), ",") {
		if path != "" {
			s.Env[name] = s.Getenv(name)
			needs = append(needs, s.need(path, "", kind)...)
		}
	}
	return needs
}

// InProject lists the files in which a project may name things of the host's, by their kind.
func (s *Setup) InProject() (files []Need) {
	for _, a := range s.agents {
		names := map[string]string{
			".claude": "CLAUDE.md CLAUDE.local.md .claude/CLAUDE.md .mcp.json .claude/settings.json .claude/settings.local.json",
			".codex":  ".codex/config.toml", ".gemini": "GEMINI.md .gemini/settings.json",
			".config/opencode": "opencode.json opencode.jsonc", ".copilot": ".mcp.json",
		}[a.folder]
		for name := range strings.FieldsSeq(names) {
			file := Need{Path: filepath.Join(s.Workspace, name), Kind: Settings}
			if filepath.Ext(name) == ".md" {
				file.Kind = Instructions
			}
			files = append(files, file)
		}
	}
	return files
}

// NamedIn lists what the content of the file at path names.
func (s *Setup) NamedIn(path string, kind Kind, data []byte) []Need {
	dir := filepath.Dir(path)
	if kind == Instructions {
		return s.imports(dir, string(data))
	} else if kind != Settings {
		return nil
	}
	doc, _ := decode(path, data)
	if doc["type"] == "link" { // an extension of Gemini CLI
		source, _ := doc["source"].(string)
		return s.need(source, "", Folder)
	}
	if filepath.Base(path) == claudeState { // the rest of it is what Claude Code has cached
		needs := s.inValue(dir, []string{"mcpServers"}, doc["mcpServers"])
		for _, project := range slices.Sorted(maps.Keys(table(doc, "projects"))) {
			needs = append(needs, s.inValue(dir, []string{"mcpServers"}, table(table(doc, "projects"), project)["mcpServers"])...)
		}
		return needs
	}
	return s.inValue(dir, nil, doc)
}

func (s *Setup) inValue(dir string, keys []string, value any) (needs []Need) {
	switch value := value.(type) {
	case document:
		if value["enabled"] == false || value["disabled"] == true {
			return nil
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			needs = append(needs, s.inValue(dir, append(keys, key), value[key])...)
		}
		if cwd, ok := value["cwd"].(string); ok { // relative words start there
			for _, home := range s.need(cwd, "", Package) {
				needs = append(needs, s.inCommand(home.Path, append(texts(value["command"]), texts(value["args"])...))...)
			}
		}
	case []any:
		if slices.Contains(commandKeys, keys[len(keys)-1]) {
			return s.inCommand("", texts(value))
		}
		for _, item := range value {
			needs = append(needs, s.inValue(dir, keys, item)...)
		}
	case string:
		return append(s.inText(dir, keys, value), variables(keys, value)...)
	}
	return needs
}

func texts(value any) (all []string) {
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	for _, item := range list {
		if text, ok := item.(string); ok {
			all = append(all, text)
		}
	}
	return all
}

// variables finds those that a server's settings take from the environment.
func variables(keys []string, text string) (needs []Need) {
	if !slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "mcp") }) {
		return nil
	}
	if slices.Contains(keys, "env_vars") || slices.Contains(keys, "bearer_token_env_var") || slices.Contains(keys, "env_http_headers") {
		return []Need{{Path: text, Kind: Variable}}
	}
	os.Expand(strings.ReplaceAll(text, "{env:", "${"), func(name string) string {
		name, _, _ = strings.Cut(name, ":-")
		needs = append(needs, Need{Path: name, Kind: Variable})
		return ""
	})
	return needs
}

func (s *Setup) inText(dir string, keys []string, text string) (needs []Need) {
	key := keys[len(keys)-1]
	if slices.Contains(commandKeys, key) {
		return s.inCommand("", []string{text})
	}
	if (key == "url" || key == "httpUrl") && len(keys) > 2 && strings.HasPrefix(keys[len(keys)-3], "mcp") {
		return []Need{{Path: text, Kind: Server}}
	}
	for _, row := range pathKeys {
		if named := strings.Fields(row.keys); slices.Contains(named, key) || len(keys) > 1 && slices.Contains(named, keys[len(keys)-2]+"."+key) {
			return s.need(text, dir, row.kind)
		}
	}
	if key == "prompt" { // in opencode. Elsewhere {file:PATH} is mostly a key.
		for _, rest := range strings.Split(text, "{file:")[1:] {
			path, _, _ := strings.Cut(rest, "}")
			needs = append(needs, s.need(path, dir, Instructions)...)
		}
	}
	return needs
}

// inCommand finds the paths in a command, each part of which may be a word or a line for a shell.
func (s *Setup) inCommand(dir string, parts []string) (needs []Need) {
	var all []string
	for _, part := range parts {
		if filepath.IsAbs(part) && hostfs.Exists(part) {
			all = append(all, part)
		} else {
			all = append(all, words(part)...)
		}
	}
	previous := ""
	for i, word := range all {
		switch {
		case i == 0 && (word == "docker" || word == "podman"):
			s.Note("an agent's settings start %s, which cannot run inside; run that server outside, and allow its port under network.allow", word)
		case previous == ">":
		case slices.Contains([]string{"--directory", "--project", "--prefix", "cd"}, previous):
			needs = append(needs, s.need(word, dir, Package)...)
		default:
			needs = append(needs, s.need(strings.TrimPrefix(word, "file://"), dir, Argument)...)
		}
		previous = word
	}
	return needs
}

// words splits a line roughly as a shell would, and at "=" too.
func words(line string) (all []string) {
	var word strings.Builder
	var quote rune
	for _, r := range line + "\n" {
		switch {
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote != 0 || !strings.ContainsRune(" \t\n;|&()<>=`", r):
			word.WriteRune(r)
		default:
			if text := word.String(); strings.Contains(text, " ") && !strings.ContainsAny(text[:1], "/~$") { // as after sh -c
				all = append(all, strings.Fields(text)...)
			} else if text != "" {
				all = append(all, text)
			}
			if r == '>' {
				all = append(all, ">")
			}
			word.Reset()
		}
	}
	return all
}

// imports finds each @PATH outside code.
func (s *Setup) imports(dir, text string) (needs []Need) {
	fenced := false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimSpace(line), "```") {
			fenced = !fenced
		}
		for i, part := range strings.Split(line, "`") {
			for word := range strings.FieldsSeq(strings.ReplaceAll(part, `\ `, "\x00")) {
				if path, ok := strings.CutPrefix(word, "@"); ok && !fenced && i%2 == 0 {
					path, _, _ = strings.Cut(strings.ReplaceAll(path, "\x00", " "), "#")
					needs = append(needs, s.need(strings.TrimRight(path, ".,;:)"), dir, Instructions)...)
				}
			}
		}
	}
	return needs
}

// need makes a path absolute. Without dir, a relative one is the project's own, and is passed over.
func (s *Setup) need(path, dir string, kind Kind) (needs []Need) {
	path = os.Expand(path, func(name string) string {
		name, otherwise, _ := strings.Cut(name, ":-")
		if name == "HOME" {
			return s.Home
		} else if s.Env[name] != "" || name == "XDG_CONFIG_HOME" {
			return cmp.Or(s.Getenv(name), os.Expand(otherwise, s.Getenv))
		}
		return cmp.Or(os.Expand(otherwise, s.Getenv), "\x00") // which no path has
	})
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = s.Home + "/" + rest
	}
	if path == "" || strings.Contains(path, "\x00") || !filepath.IsAbs(path) && dir == "" {
		return nil
	} else if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	paths := []string{path}
	if kind == Instructions && strings.Contains(filepath.Base(path), "*") && !strings.Contains(filepath.Dir(path), "*") {
		paths, _ = filepath.Glob(path)
	}
	for _, path := range paths {
		needs = append(needs, Need{Path: filepath.Clean(path), Kind: kind})
	}
	return needs
}
