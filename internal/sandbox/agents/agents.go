// Package agents knows how coding agents keep their set-up: where their folders are, what in their
// settings must differ in a sandbox, and which other files those settings name.
//
// It only says what is wanted. The caller decides what may be shown, and takes out credentials.
// A name is a path from the home folder, as it is inside.
package agents

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// An agent is set up if the contract lists its main settings file.
type agent struct {
	title        string
	folder, main string
	// The variable moves the folder to its value, or to the folder of this name below that.
	variable, below string
	// settings and instructions are globs of the files whose content names others.
	settings, instructions string
	// above are the files that it reads in each folder above a project.
	above string
	// made are the files that it needs even if the host has none.
	made string
	// adapt changes the host's version of a settings file.
	adapt func(s *Setup, name string, doc document)
	// finish is called once every file is in place.
	finish func(s *Setup)
}

var known = [...]agent{
	{
		title: "Claude Code", folder: ".claude", main: claudeSettings, variable: "CLAUDE_CONFIG_DIR",
		settings:     ".claude.json .claude/.claude.json .claude/settings.json .claude/plugins/known_marketplaces.json",
		instructions: ".claude/CLAUDE.md .claude/rules/*.md .claude/rules/*/*.md",
		above:        "CLAUDE.md CLAUDE.local.md AGENTS.md .claude/CLAUDE.md .mcp.json",
		made:         claudeState, adapt: (*Setup).adaptClaude, finish: (*Setup).finishClaude,
	},
	{
		title: "Codex", folder: ".codex", main: ".codex/config.toml", variable: "CODEX_HOME",
		settings: ".codex/config.toml .codex/*.config.toml .codex/hooks.json",
		above:    "AGENTS.md AGENTS.override.md", adapt: (*Setup).adaptCodex, finish: (*Setup).finishCodex,
	},
	{
		title: "Gemini CLI", folder: ".gemini", main: geminiSettings, variable: "GEMINI_CLI_HOME", below: ".gemini",
		settings:     geminiSettings + " " + geminiTrust + " " + geminiHooks + " .gemini/extensions/*/.gemini-extension-install.json",
		instructions: ".gemini/GEMINI.md", above: "GEMINI.md",
		made: geminiSettings + " " + geminiTrust, adapt: (*Setup).adaptGemini,
	},
	{
		title: "opencode", folder: ".config/opencode", main: ".config/opencode/opencode.json", variable: "XDG_CONFIG_HOME", below: "opencode",
		settings: ".config/opencode/opencode.json* .config/opencode/config.json .config/opencode/tui.json",
		above:    "AGENTS.md CLAUDE.md",
	},
	{
		title: "Copilot CLI", folder: ".copilot", main: ".copilot/settings.json", variable: "COPILOT_HOME",
		settings:     ".copilot/config.json .copilot/settings.json .copilot/mcp-config.json .copilot/lsp-config.json .copilot/permissions-config.json .copilot/hooks/*.json",
		instructions: ".copilot/copilot-instructions.md", above: "AGENTS.md", adapt: (*Setup).adaptCopilot,
	},
}

// Host is the user and the run for which agents are set up. Its paths are clean and absolute.
type Host struct {
	Home      string
	Workspace string
	Current   string // the folder in the workspace where the command starts
	Main      string // the main checkout, if the workspace is a linked worktree
	Getenv    func(name string) string
	// Writable reports whether a run could have chosen what is at a path.
	Writable func(path string) bool
	// Listed has the names under files.settings, and Placeholders this run's, by the secret's name.
	Listed       []string
	Placeholders map[string]string
	// Alone is true if no other run is using the home.
	Alone bool
}

// A Setup is what one run's agents need.
type Setup struct {
	Host
	Moved  map[string]string // where the host has each folder that is not in its usual place, by its name
	Env    map[string]string
	System map[string][]byte // files to add under /etc, by their path
	Notes  []string

	agents     []*agent
	ownSandbox document // Claude Code's, in the user's settings
}

// For finds the agents that a contract lists. Inside, each has its folder in the usual place.
func For(h Host) *Setup {
	s := &Setup{Host: h, Moved: map[string]string{}, Env: map[string]string{}, System: map[string][]byte{}}
	for i := range known {
		a := &known[i]
		if !slices.Contains(h.Listed, a.main) {
			continue
		}
		s.agents = append(s.agents, a)
		value, usual := h.Getenv(a.variable), filepath.Join(h.Home, a.folder)
		if value == "" {
			continue
		}
		dir := filepath.Join(value, a.below)
		if dir != usual && (!filepath.IsAbs(dir) || h.Writable(dir)) {
			s.Note("left out %s's settings in $%s, which is relative or a folder that a run can write; to use it as it is, add to the contract: env: {pass: [%[2]s]}", a.title, a.variable)
			continue
		}
		if dir != usual {
			s.Moved[a.folder] = dir
		}
		if a.below == "" { // scripts use it
			s.Env[a.variable] = usual
		}
	}
	return s
}

// Note adds to what the user is told.
func (s *Setup) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.Notes, note) {
		s.Notes = append(s.Notes, note)
	}
}

// Inside returns the name under which a listed file is needed.
func (s *Setup) Inside(name string) string {
	if name == claudeState && s.Env["CLAUDE_CONFIG_DIR"] != "" {
		return ".claude/" + claudeState
	}
	return name
}

// Source returns where the host has the file of a name.
func (s *Setup) Source(name string) string {
	for folder, dir := range s.Moved {
		if rest, ok := strings.CutPrefix(name, folder+"/"); ok {
			return filepath.Join(dir, rest)
		}
	}
	return filepath.Join(s.Home, name)
}

// Name is the inverse of Source. It reports false for a path that is in no home.
func (s *Setup) Name(path string) (string, bool) {
	for folder, dir := range s.Moved {
		if hostfs.Within(path, dir) {
			return folder + path[len(dir):], true
		}
	}
	return strings.CutPrefix(path, s.Home+"/")
}

// IsFolder reports whether a path is an agent's own folder, which also holds its sessions and login.
func (s *Setup) IsFolder(path string) bool {
	name, _ := s.Name(path)
	return slices.ContainsFunc(known[:], func(a agent) bool { return a.folder == name })
}

// Made lists the files to adapt even if the host has none.
func (s *Setup) Made() (names []string) {
	for _, a := range s.agents {
		for name := range strings.FieldsSeq(a.made) {
			if slices.Contains(s.Listed, name) {
				names = append(names, s.Inside(name))
			}
		}
	}
	return names
}

// KindOf says how a listed file is read.
func (s *Setup) KindOf(name string) Kind {
	if owner(name) != nil {
		return Settings
	} else if slices.ContainsFunc(s.agents, func(a *agent) bool { return matches(a.instructions, name) }) {
		return Instructions
	}
	return Plain
}

func owner(name string) *agent {
	if i := slices.IndexFunc(known[:], func(a agent) bool { return matches(a.settings, name) }); i >= 0 {
		return &known[i]
	}
	return nil
}

func matches(globs, name string) bool {
	for glob := range strings.FieldsSeq(globs) {
		if ok, _ := filepath.Match(glob, name); ok {
			return true
		}
	}
	return false
}

// Adapt returns the host's version of a file as a run should have it. One that needs no change keeps its form.
func (s *Setup) Adapt(name string, data []byte) []byte {
	a := owner(name)
	if a == nil || a.adapt == nil {
		return data
	}
	doc, ok := decode(name, data)
	if !ok && !holdsLogin(name) { // the agent will say what is wrong with it
		return data
	}
	before := string(encode(name, doc))
	a.adapt(s, name, doc)
	if after := encode(name, doc); string(after) != before || holdsLogin(name) {
		return after
	}
	return data
}

// holdsLogin is true of the files in which agents keep keys and other projects' data beside their settings.
func holdsLogin(name string) bool {
	return filepath.Base(name) == claudeState || name == ".copilot/config.json"
}

// Finish works out what depends on all the files.
func (s *Setup) Finish() {
	for _, a := range s.agents {
		if a.finish != nil {
			a.finish(s)
		}
	}
}

// concerns reports whether what an agent says of a folder bears on this workspace.
func (s *Setup) concerns(dir string) bool {
	dir = hostfs.Resolved(dir)
	return hostfs.Within(s.Workspace, dir) || hostfs.Within(dir, s.Workspace) || s.Main != "" && hostfs.Within(s.Main, dir)
}
