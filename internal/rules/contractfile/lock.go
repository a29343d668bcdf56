package contractfile

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A Lock is the content of a lock file: digests by target, and by the target's name for the tool.
type Lock map[string]map[string]string

type (
	lockedTool struct{ target, upstream string }
	lockedPin  struct{ digest, file string }
)

// lockGrammar has nothing that grants, since people do not read a lock file as they do a contract.
func lockGrammar(path string) shape {
	const digest = `"sha256:..."`
	anyName := func(s string) (string, error) { return s, nil }
	return section(
		key{"version", "", whole("1", contract.Version, checkVersion)},
		key{"pins", "", table("{notes: {search: "+digest+"}}", entryPattern, entryName, func(target string) shape {
			return table("{search: "+digest+"}", "", anyName, func(tool string) shape {
				return textual(digest, "", func(f *file, s string) error { return f.addLocked(lockedTool{target, tool}, lockedPin{s, path}) })
			})
		})},
	)
}

func (f *file) addLocked(tool lockedTool, pin lockedPin) error {
	if !contract.IsDigest(pin.digest) {
		return problem("the pin of "+quote(tool.upstream)+" is not a digest", "write the sha256:... that cordon tools prints")
	} else if other, found := f.locked[tool]; found && other.digest != pin.digest {
		return problem("another lock file pins "+quote(tool.upstream)+" differently", "keep one of the two")
	}
	if f.locked == nil {
		f.locked = map[lockedTool]lockedPin{}
	}
	f.locked[tool] = pin
	return nil
}

// loadLock reads a lock file as one more source, so that trust and the digest cover it.
func (f *file) loadLock(s string) error {
	p, err := f.resolve(s)
	if err != nil {
		return err
	}
	usual, stored := f.grammar, f.stored
	f.grammar, f.stored = lockGrammar(p.abs), true // the digest of a tool called api_key would look like a credential
	err = f.load(p)
	f.grammar, f.stored = usual, stored
	if e, ok := errors.AsType[*contract.Error](err); ok && e.File == "" {
		e.Msg = "cannot read the lock file " + quote(s) + ": " + e.Msg
	}
	return err
}

// applyLock leaves a pin in the tool's own entry as it is.
func (l *loader) applyLock(t *contract.Tool) {
	if pin, found := l.locked[lockedTool{t.Target, t.Upstream}]; found && t.Pin == "" {
		t.Pin, t.Lock = pin.digest, pin.file
	}
}

// ReadLock reads a lock file by itself. The error is an *Error.
func ReadLock(path string) (Lock, error) {
	l := &loader{Contract: &contract.Contract{}, grammar: lockGrammar(path), stored: true}
	text, err := ReadText(path)
	if err == nil {
		err = (&file{loader: l}).merge(text)
	}
	lock := Lock{}
	for tool, pin := range l.locked {
		lock.Set(tool.target, tool.upstream, pin.digest)
	}
	return lock, inFile(path, err)
}

// Set pins one tool.
func (l Lock) Set(target, tool, digest string) {
	if l[target] == nil {
		l[target] = map[string]string{}
	}
	l[target][tool] = digest
}

// Text returns the lock as a file.
func (l Lock) Text() []byte {
	var text strings.Builder
	text.WriteString("# The definitions that the tools must have. To accept a changed one: cordon tools --pin TOOL\nversion: 1\npins:\n")
	for _, target := range slices.Sorted(maps.Keys(l)) {
		text.WriteString("  " + strconv.Quote(target) + ":\n")
		for _, tool := range slices.Sorted(maps.Keys(l[target])) {
			text.WriteString("    " + strconv.Quote(tool) + ": " + l[target][tool] + "\n")
		}
	}
	return []byte(text.String())
}
