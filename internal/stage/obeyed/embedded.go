package obeyed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	hooksRun    = "git hooks run commands from its %q"
	installRuns = "each install runs its %q"
)

// A section is a key, with all below it, that the host runs unasked.
type section struct{ key, why string }

// A packageFile is a file that is mostly edited for its dependencies, and that can also set hooks.
type packageFile struct {
	// values returns a text for each section that changes when its meaning does, or false if it cannot read the file.
	values   func(data []byte, sections []section) ([]string, bool)
	sections []section
}

var nodeSections = []section{
	{"simple-git-hooks", hooksRun},
	{"husky", hooksRun}, // up to version 4
	{"lint-staged", hooksRun},
	{"nano-staged", hooksRun},
	{"gitHooks", hooksRun},   // yorkie
	{"pre-commit", hooksRun}, // the npm package of that name
	{"precommit", hooksRun},
	{"pre-push", hooksRun},
	{"config.ghooks", hooksRun},
	{"scripts.preinstall", installRuns},
	{"scripts.install", installRuns},
	{"scripts.postinstall", installRuns},
	{"scripts.prepublish", installRuns},
	{"scripts.preprepare", installRuns},
	{"scripts.prepare", installRuns},
	{"scripts.postprepare", installRuns},
	{"scripts.predependencies", installRuns},
	{"scripts.dependencies", installRuns},
	{"scripts.postdependencies", installRuns},
	{"scripts.pnpm:devPreinstall", installRuns},
}

// packageFiles has its names in lower case.
var packageFiles = map[string]packageFile{
	"package.json": {jsonValues, nodeSections},
	"package.yaml": {yamlValues, nodeSections}, // pnpm and lint-staged read these too
	"package.yml":  {yamlValues, nodeSections},
	"pyproject.toml": {tomlValues, []section{
		{"tool.autohooks", hooksRun},
		{"tool.githooks", hooksRun}, // poetry-githooks
		{"tool.prehook", hooksRun},
	}},
	"cargo.toml": {tomlValues, []section{
		{"package.metadata.precommit", hooksRun}, // the crates pre-commit and pre-commit-hooks
		{"workspace.metadata.precommit", hooksRun},
	}},
}

// MayEmbedHooks reports whether ChangedHooks knows a file. No tool takes git hooks from an installed package.
func MayEmbedHooks(rel string) bool {
	_, known := packageFiles[strings.ToLower(path.Base(rel))]
	return known && !strings.Contains("/"+rel, "/node_modules/") && !strings.Contains("/"+rel, "/site-packages/")
}

// ChangedHooks says which hooks differ between two versions of such a file, or returns "". A missing file is empty.
func ChangedHooks(rel string, before, after []byte) (why string) {
	file := packageFiles[strings.ToLower(path.Base(rel))]
	if bytes.Equal(before, after) {
		return ""
	}
	was, now := file.read(before), file.read(after)
	for i, s := range file.sections {
		if was[i] != now[i] {
			return fmt.Sprintf(s.why, s.key)
		}
	}
	return ""
}

// read takes the whole of a file that it cannot parse for the value of each section that the file may have.
func (f packageFile) read(data []byte) []string {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if values, ok := f.values(data, f.sections); ok {
		return values
	}
	text, values := string(data), make([]string, len(f.sections))
	for i, s := range f.sections {
		name := s.key[strings.LastIndexByte(s.key, '.')+1:]
		if strings.Contains(text, name) || strings.Contains(text, `\`) { // an escape could spell the name
			values[i] = text
		}
	}
	return values
}

func jsonValues(data []byte, sections []section) (values []string, ok bool) {
	var tree any
	if json.Unmarshal(data, &tree) != nil {
		return nil, false
	}
	for _, s := range sections {
		node := tree
		for name := range strings.SplitSeq(s.key, ".") {
			object, _ := node.(map[string]any)
			node = object[name]
		}
		var text []byte
		if node != nil {
			text, _ = json.Marshal(node) // it was just parsed
		}
		values = append(values, string(text))
	}
	return values, true
}

func tomlValues(data []byte, sections []section) (values []string, ok bool) {
	p := tomlParser{rest: string(data), keepBare: true}
	p.parse()
	return valuesIn(p.settings, sections), !p.skipped
}

// yamlValues leaves a file with anchors, tags or explicit keys unread, since they can spell a key that parseYAML does not see.
func yamlValues(data []byte, sections []section) (values []string, ok bool) {
	settings := parseYAML(data)
	isPlain := !regexp.MustCompile(indirectYAML).Match(data) && len(data) < maxYAMLNodes
	return valuesIn(settings, sections), len(settings) > 0 && isPlain
}

const indirectYAML = `(^|[\s\[{,])(&[^\s&]|![^\s=]|\?\s)`

func valuesIn(settings []setting, sections []section) (values []string) {
	for _, s := range sections {
		inside := slices.DeleteFunc(slices.Clone(settings), func(found setting) bool { return !strings.HasPrefix(found.key+".", s.key+".") })
		var text string
		if len(inside) > 0 {
			text = fmt.Sprintf("%q", inside)
		}
		values = append(values, text)
	}
	return values
}
