// Package preset fits presets to a user and a project. It drafts a contract, asking
// the installed toolchains where they fetch packages, and it loads one, sending
// each preset's key where the user's own tool would.
//
// It assumes that the workspace may be hostile, so it runs no program from it
// and runs none in it. It keeps no credential, and dials nothing. What a tool
// does not say, such as where a registry redirects to, is left to --learn.
package preset

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// A Host is the user and the project for whom a contract is drafted.
type Host struct {
	Home      string
	Workspace string // with no links in it
	Env       []string
}

func (h Host) get(name string) string {
	for _, entry := range h.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// A Plan is a draft, with what its user should be told.
type Plan struct {
	contract.Draft
	Notes []string

	host Host
}

type toolchain struct {
	name    string
	markers string // files at the top of a project of this kind
	ask     func(*Plan)
}

var toolchains = [...]toolchain{
	{"go", "go.mod go.work", (*Plan).askGo},
	{"node", "package.json", (*Plan).askNPM},
	{"python", "pyproject.toml requirements.txt setup.py Pipfile", (*Plan).askPip},
	{"rust", "Cargo.toml", (*Plan).askCargo},
}

// Draft plans a contract with the named presets or, if there are none, with
// those that suit the project and the installed agents.
func Draft(host Host, names []string) (*Plan, error) {
	for _, name := range names {
		if err := contractfile.CheckPreset(name); err != nil {
			return nil, err
		}
	}
	p := &Plan{host: host}
	p.Env, p.Seed, p.From = map[string]string{}, map[string]string{}, map[string]string{}
	if len(names) == 0 {
		names = slices.Concat(p.detectAgents(), p.detectToolchains())
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		p.add(name)
	}
	return p, nil
}

func (p *Plan) detectToolchains() (names []string) {
	for _, t := range toolchains {
		if slices.ContainsFunc(strings.Fields(t.markers), func(name string) bool { return hostfs.Exists(filepath.Join(p.host.Workspace, name)) }) {
			names = append(names, t.name)
		}
	}
	return names
}

func (p *Plan) add(name string) {
	if slices.Contains(agents, name) {
		p.addAgent(name)
		return
	}
	p.extend(name)
	if name == "github" && p.host.find("gh") == "" {
		p.note("gh is not installed, and no run will start until it is and has logged in")
	}
	for _, t := range toolchains {
		if t.name == name {
			t.ask(p)
		}
	}
}

func (p *Plan) extend(name string) {
	if !slices.Contains(p.Presets, name) {
		p.Presets = append(p.Presets, name)
	}
}

func (p *Plan) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}
