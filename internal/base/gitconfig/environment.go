package gitconfig

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// An Env looks up the variables with which the user runs git.
type Env func(name string) (value string, set bool)

func (e Env) get(name string) string {
	value, _ := e(name)
	return value
}

// systemFiles returns the settings files that apply to all users.
func (e Env) systemFiles() []string {
	if IsTrue(e.get("GIT_CONFIG_NOSYSTEM")) {
		return nil
	}
	file, set := e("GIT_CONFIG_SYSTEM")
	if set {
		return []string{file}
	}
	// The path is compiled into git. A git outside /usr has its own, unless it only wraps the system's.
	prefix := e.installPrefix()
	if prefix == "/usr" || prefix == "/" {
		return []string{"/etc/gitconfig"}
	}
	return []string{"/etc/gitconfig", prefix + "/etc/gitconfig"}
}

// installPrefix guesses where git is installed, from its place on PATH.
func (e Env) installPrefix() string {
	for _, dir := range filepath.SplitList(e.get("PATH")) {
		_, err := os.Stat(dir + "/git")
		if err == nil && filepath.IsAbs(dir) {
			return filepath.Dir(filepath.Clean(dir))
		}
	}
	return "/usr"
}

// globalFiles returns the user's own settings files.
func (e Env) globalFiles() (files []string) {
	file, set := e("GIT_CONFIG_GLOBAL")
	if set {
		return []string{file}
	}
	home, configHome := e.get("HOME"), e.get("XDG_CONFIG_HOME")
	switch {
	case configHome != "":
		files = append(files, configHome+"/git/config")
	case home != "":
		files = append(files, home+"/.config/git/config")
	}
	if home != "" {
		files = append(files, home+"/.gitconfig")
	}
	return files
}

// environmentSettings returns the settings that override all files.
func (e Env) environmentSettings() (settings []Setting) {
	count, _ := strconv.Atoi(e.get("GIT_CONFIG_COUNT"))
	for i := range count {
		key := e.get("GIT_CONFIG_KEY_" + strconv.Itoa(i))
		if key == "" {
			break
		}
		settings = append(settings, Setting{Key: foldKey(key), Value: e.get("GIT_CONFIG_VALUE_" + strconv.Itoa(i))})
	}
	return append(settings, parseParameters(e.get("GIT_CONFIG_PARAMETERS"))...)
}

// parseParameters reads the list in which "git -c" hands its settings to the
// programs that it starts: 'key'='value', 'key'= or the older 'key=value'.
func parseParameters(text string) (settings []Setting) {
	for strings.HasPrefix(text, "'") {
		var key, value string
		var hasValue bool
		key, text = cutQuoted(text)
		switch {
		case strings.HasPrefix(text, "='"):
			value, text = cutQuoted(text[1:])
			hasValue = true
		case strings.HasPrefix(text, "="):
			text = text[1:]
		default:
			key, value, hasValue = strings.Cut(key, "=")
		}
		if !hasValue {
			value = "true"
		}
		settings = append(settings, Setting{Key: foldKey(key), Value: value})
		text = strings.TrimLeft(text, " ")
	}
	return settings
}

// cutQuoted takes one word in the shell's single quotes off the start of text.
func cutQuoted(text string) (word, rest string) {
	word, rest, _ = strings.Cut(text[1:], "'")
	for strings.HasPrefix(rest, `\''`) || strings.HasPrefix(rest, `\!'`) {
		more, after, _ := strings.Cut(rest[3:], "'")
		word, rest = word+rest[1:2]+more, after
	}
	return word, rest
}
