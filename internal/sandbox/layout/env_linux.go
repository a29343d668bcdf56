package layout

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// Host is the caller, as far as a layout depends on it.
type Host struct {
	Home, User string
	UID, GID   int
	Env        []string
}

// CurrentHost describes this process's caller.
func CurrentHost() Host {
	h := Host{UID: os.Geteuid(), GID: os.Getegid(), Env: os.Environ()}
	account := h.account()
	h.User = cmp.Or(account[0], h.Get("USER"), "user"+strconv.Itoa(h.UID))
	for _, home := range []string{h.Get("HOME"), account[5], "/home/" + h.User} {
		h.Home = filepath.Clean(home)
		if filepath.IsAbs(home) && h.Home != "/" {
			break
		}
	}
	return h
}

// Get returns one of the caller's variables.
func (h Host) Get(name string) string {
	value, _ := h.lookUp(name)
	return value
}

func (h Host) lookUp(name string) (string, bool) {
	for _, entry := range h.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (h Host) configDir() string { return cmp.Or(h.Get("XDG_CONFIG_HOME"), h.Home+"/.config") }
func (h Host) dataDir() string   { return cmp.Or(h.Get("XDG_DATA_HOME"), h.Home+"/.local/share") }
func (h Host) cacheDir() string  { return cmp.Or(h.Get("XDG_CACHE_HOME"), h.Home+"/.cache") }

// program returns where the caller's PATH has a program, or "".
func (h Host) program(name string) string {
	for _, dir := range filepath.SplitList(h.Get("PATH")) {
		if filepath.IsAbs(dir) && exists(dir, name) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// inherited are the variables that a workload gets unasked. None holds a secret.
var inherited = []struct{ names, why string }{
	{"PATH", "the toolchains are where they are outside"},
	{"LANG LANGUAGE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME TZ", "text and times look the same"},
	{"TERM COLORTERM TERM_PROGRAM NO_COLOR", "full-screen programs draw with them"},
	{"SHELL EDITOR VISUAL PAGER", "tools start these"},
	{"GOROOT GOTOOLCHAIN JAVA_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN VIRTUAL_ENV CONDA_PREFIX", "they choose among installed toolchains"},
	{"PYENV_ROOT PYENV_VERSION RBENV_ROOT RBENV_VERSION ASDF_DATA_DIR VOLTA_HOME", "version managers find themselves by them"},
	{"ASDF_DIR NVM_DIR NVM_BIN FNM_DIR FNM_MULTISHELL_PATH SDKMAN_DIR SDKMAN_CANDIDATES_DIR", "likewise"},
	{"MISE_ENV MISE_OFFLINE NODENV_VERSION GOENV_VERSION JENV_VERSION UV_PYTHON", "they choose among a manager's versions"},
	{"GIT_CONFIG_NOSYSTEM", "git reads the system's settings only if it does outside"},
	{"GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL", "a git identity can be set this way too"},
}

func (l *Layout) environment() []string {
	host := l.in.Host
	env := map[string]string{
		"HOME": host.Home, "USER": host.User, "LOGNAME": host.User,
		"PATH":            "/usr/local/bin:/usr/bin:/bin",
		"CORDON_REFUSALS": sandbox.NoticesPath,
	}
	if host.UID == 0 { // tar would try to restore owners that do not exist inside
		env["TAR_OPTIONS"] = "--no-same-owner"
	}
	names := slices.Clone(l.in.Contract.Env.Pass)
	if l.Image != nil {
		env["HOME"] = l.Home // the image may have a folder where the host has a link
		l.Image.variables(env, l.in.Contract.User == contract.Root)
		names = append(names, strings.Fields(inheritedInImage)...)
	} else {
		for _, row := range inherited {
			names = append(names, strings.Fields(row.names)...)
		}
	}
	maps.Copy(env, l.toolEnv)
	for _, name := range names {
		if value, ok := host.lookUp(name); ok {
			env[name] = l.withholdInVariable(name, string(l.conceal([]byte(value))))
		}
	}
	for name, value := range l.in.Contract.Env.Set {
		env[name] = l.expand(value)
	}
	for name, value := range env {
		env[name] = string(l.conceal([]byte(value)))
	}
	maps.Copy(env, l.in.Placeholders)
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// Get returns one of the workload's variables.
func (l *Layout) Get(name string) string { return Host{Env: l.Env}.Get(name) }

// Set gives the workload a variable, in place of any of that name.
func (l *Layout) Set(name, value string) {
	l.Env = slices.DeleteFunc(l.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	l.Env = append(l.Env, name+"="+value)
}
