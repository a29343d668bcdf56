package layout

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// expand replaces ${NAME} for each secret, and leaves all other text.
func (l *Layout) expand(text string) string {
	for name, placeholder := range l.in.Placeholders {
		text = strings.ReplaceAll(text, "${"+name+"}", placeholder)
	}
	return text
}

func (l *Layout) conceal(data []byte) []byte {
	if l.in.Conceal == nil {
		return data
	}
	return l.in.Conceal(data)
}

// fillHome copies and makes the files that the contract lists. Runs that
// overlap share the home, so a file with this run's placeholders is a mount.
func (l *Layout) fillHome(home *privateHome) error {
	files := l.in.Contract.Files
	for _, path := range slices.Concat(files.Home, files.Settings) {
		name, err := filepath.Rel(l.in.Host.Home, path)
		if err == nil {
			err = l.copyIn(home, path, name)
		}
		if err != nil {
			return fmt.Errorf("copy %s into the private home: %w", path, err)
		}
	}
	if l.isSetting(claudeState) && !exists(filepath.Join(l.in.Host.Home, claudeState)) && l.in.Placeholders[claudeKey] != "" {
		home.own[claudeState] = l.trimClaudeState([]byte(`{"hasCompletedOnboarding": true}`))
	}
	for name, text := range files.Seed {
		home.own[name] = l.conceal([]byte(l.expand(text)))
	}
	for name, text := range l.in.StandIns {
		home.own[strings.TrimPrefix(strings.TrimPrefix(name, l.in.Host.Home+"/"), "~/")] = []byte(text)
	}
	for _, name := range slices.Sorted(maps.Keys(home.own)) {
		path := filepath.Join(l.Home, name)
		if l.writable(path) { // its mount point would be made on the host
			return &Error{Msg: "~/" + name + " is made for each run, but lies in a folder that the run writes",
				Hint: "remove that folder from files.write, or the file from the contract"}
		}
		if err := home.reserve(name); err != nil {
			return fmt.Errorf("make ~/%s in the private home: %w", name, err)
		}
		l.Root.Files = append(l.Root.Files, sandbox.File{Path: path, Data: home.own[name], Create: true, Writable: true, Executable: bytes.HasPrefix(home.own[name], []byte("#!"))})
	}
	return nil
}

// isSetting is true of what files.settings covers, even if files.home does too.
func (l *Layout) isSetting(name string) bool {
	path := filepath.Join(l.in.Host.Home, name)
	return slices.ContainsFunc(l.in.Contract.Files.Settings, func(listed string) bool { return Within(path, listed) })
}

func (l *Layout) putCopy(home *privateHome, name string, data []byte, mode fs.FileMode) error {
	concealed := l.conceal(data)
	own := !bytes.Equal(concealed, data)
	data = concealed
	if l.isSetting(name) {
		var isText bool
		data, isText = l.scrubSettings(name, data)
		if !isText {
			return nil
		}
		for _, placeholder := range l.in.Placeholders {
			own = own || bytes.Contains(data, []byte(placeholder))
		}
		own = own || name == claudeState && l.in.Placeholders[claudeKey] != ""
	}
	if own {
		home.own[name] = data
		return nil
	}
	return home.write(name, data, mode)
}

func (l *Layout) scrubSettings(name string, data []byte) ([]byte, bool) {
	switch name {
	case claudeState:
		data = l.trimClaudeState(data)
	case claudeSettings:
		data = trimClaudeSettings(data)
	}
	return withoutCredentials(name, data, l.in.Placeholders)
}
