package gitconfig

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// A Config is all that git reads for one repository.
type Config struct {
	// Settings are in git's order, so a later one overrides an earlier one.
	Settings []Setting
	// Inactive are the settings behind a condition that does not hold now.
	// Checking out another branch can be enough to change that.
	Inactive []Setting
	// Files lists every file that was or would be read, existing or not, under any condition.
	Files []string
}

// Last returns the value of key that is in effect.
func (c Config) Last(key string) (string, bool) {
	key = foldKey(key)
	for _, s := range slices.Backward(c.Settings) {
		if s.Key == key {
			return s.Value, true
		}
	}
	return "", false
}

// Enabled reports whether the value of key that is in effect is true.
func (c Config) Enabled(key string) bool {
	value, _ := c.Last(key)
	return IsTrue(value)
}

// Path returns the value of key as ExpandPath reads it.
func (c Config) Path(key, relativeTo string) (string, bool) {
	value, _ := c.Last(key)
	return ExpandPath(value, relativeTo)
}

// ExpandPath expands ~ and ~user, and puts relativeTo before a relative path.
// It keeps "..", which after a link is not the folder before it. It fails for
// an empty value and for a home that is unknown.
func ExpandPath(value, relativeTo string) (string, bool) {
	return Env(os.LookupEnv).ExpandPath(value, relativeTo)
}

// ExpandPath is the function of that name, for these variables.
func (e Env) ExpandPath(value, relativeTo string) (string, bool) {
	value = strings.TrimPrefix(value, ":(optional)")
	first, _, _ := strings.Cut(value, "/")
	switch {
	case value == "":
		return "", false
	case strings.HasPrefix(first, "~"):
		home := e.homeOf(first[1:])
		if home == "" {
			return "", false
		}
		return home + value[len(first):], true
	case first == "%(prefix)":
		return e.installPrefix() + value[len(first):], true
	case filepath.IsAbs(value) || relativeTo == "":
		return value, true
	}
	return strings.TrimSuffix(relativeTo, "/") + "/" + value, true
}

// homeOf returns a user's home folder, or "". The empty name is the current user.
func (e Env) homeOf(name string) string {
	if name == "" {
		return e.get("HOME")
	}
	account, err := user.Lookup(name)
	if err != nil {
		return ""
	}
	return account.HomeDir
}

// IsTrue reads a value as one of git's booleans.
func IsTrue(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}
