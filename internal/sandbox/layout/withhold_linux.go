package layout

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// withheld takes the place of a credential in the system's or a toolchain's settings.
const withheld = "WithheldByCordon"

// systemSettings are where administrators put credentials that all users need. A folder stands for the files in it.
var systemSettings = []struct{ paths, whose string }{
	{"/etc/environment /etc/profile.d /etc/wgetrc /etc/curlrc /etc/netrc", "proxies, and variables for every login"},
	{"/etc/gitconfig /usr/local/etc/gitconfig", "git"},
	{"/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc /etc/yarnrc /usr/local/etc/yarnrc", "npm and Yarn"},
	{"/etc/pip.conf /etc/xdg/pip/pip.conf /etc/uv/uv.toml /etc/conda /etc/conda/condarc.d", "Python's installers"},
	{"/etc/gemrc /etc/maven/settings.xml", "RubyGems and Maven"},
	{"/etc/apt/auth.conf /etc/apt/auth.conf.d /etc/apt/apt.conf /etc/apt/apt.conf.d /etc/apt/sources.list /etc/apt/sources.list.d", "apt"},
	{"/etc/yum.conf /etc/dnf/dnf.conf /etc/yum.repos.d /etc/apk/repositories /etc/nix/nix.conf /etc/nix/netrc", "other systems' packages"},
}

// prefixSettings are the same, in a toolchain's installation.
var prefixSettings = []string{
	"etc/npmrc", "lib/node_modules/npm/npmrc", "pip.conf", ".condarc", "condarc", "conda-meta/history", "conda-meta/state", "conf", "go.env",
}

const (
	maxSettings   = 4 << 20
	maxRemembered = 64 << 10
)

// harmless has, by path, the last text in which a search found no credential. A gateway reads the same files for each sandbox.
var harmless sync.Map

func (l *Layout) withholdInSystem() {
	for _, row := range systemSettings {
		for path := range strings.FieldsSeq(row.paths) {
			l.withholdInAll(path)
		}
	}
}

func (l *Layout) withholdInPrefix(prefix string) {
	for _, name := range prefixSettings {
		l.withholdInAll(filepath.Join(prefix, name))
	}
}

// withholdInAll is withholdIn for a file, or for each file in a folder.
func (l *Layout) withholdInAll(path string) {
	var info unix.Stat_t
	if l.showing(path) == nil || unix.Stat(path, &info) != nil {
		return
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		l.withholdIn(path)
		return
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		l.withholdIn(filepath.Join(path, entry.Name()))
	}
}

// withholdIn has a file that is shown read-only replaced by a copy without its
// credentials, if it has any. Naming the file under files.read shows it as it is.
func (l *Layout) withholdIn(path string) {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG || l.in.Host.UID == 0 && info.Mode&unix.S_IROTH == 0 {
		return
	}
	data := readStart(path, min(info.Size, maxSettings))
	if before, _ := harmless.Load(path); before == any(string(data)) || !worthSearching(string(data)) {
		return
	}
	found := credential.InFile(path, data)
	if len(found) == 0 {
		if len(data) <= maxRemembered {
			harmless.Store(path, string(data))
		}
		return
	}
	real, _ := Follow(path)
	named := slices.Contains(l.in.Contract.Files.Read, path) || slices.Contains(l.in.Contract.Files.Read, real)
	if named || l.showing(real) == nil || l.writable(real) || slices.Contains(l.Withheld, real) {
		return
	}
	l.Withheld = append(l.Withheld, real)
	l.Root.Files = append(l.Root.Files, sandbox.File{Path: real, Data: []byte(withhold(string(data), found)), Executable: info.Mode&0o111 != 0})
}

// worthSearching spares each start a full search of files as their packages ship them, and passes
// over the examples in their comments. A comment counts only if it has a URL's password or a token.
func worthSearching(text string) bool {
	if hasUserInURL(text) || hasLongMixedWord(text) {
		return true
	}
	for text != "" {
		var active string
		active, text, _ = strings.Cut(text, "<!--")
		_, text, _ = strings.Cut(text, "-->")
		for line := range strings.Lines(active) {
			line = strings.TrimSpace(line)
			if line == "" || line[0] == '#' {
				continue
			}
			line = strings.ToLower(line)
			for _, word := range []string{"pass", "pwd", "token", "secret", "auth", "key", "cred", "user", "@"} {
				if strings.Contains(line, word) {
					return true
				}
			}
		}
	}
	return false
}

func hasUserInURL(text string) bool {
	for _, rest := range strings.Split(text, "://")[1:] {
		if i := strings.IndexAny(rest, "@/ \n"); i >= 0 && rest[i] == '@' {
			return true
		}
	}
	return false
}

// hasLongMixedWord looks for twelve letters and digits in a row, with some of each.
func hasLongMixedWord(text string) bool {
	letters, digits := 0, 0
	for i := range len(text) {
		switch b := text[i]; {
		case b >= '0' && b <= '9':
			digits++
		case b|0x20 >= 'a' && b|0x20 <= 'z':
			letters++
		default:
			letters, digits = 0, 0
		}
		if letters > 0 && digits > 0 && letters+digits >= 12 {
			return true
		}
	}
	return false
}

func withhold(text string, found []credential.Finding) string {
	return credential.Replace(text, found, func(credential.Finding, string) string { return withheld })
}

// withholdInVariable takes credentials out of a tool's setting that the host passes on, such as a password in
// GOPROXY. A variable that is itself a credential, or is not such a setting, was passed for what it holds.
func (l *Layout) withholdInVariable(name, value string) string {
	upper := strings.ToUpper(name)
	isSetting := slices.ContainsFunc([]string{"PROXY", "INDEX", "REGISTRY", "MIRROR", "FLAGS", "_OPTS", "_OPTIONS", "FIND_LINKS", "CHANNEL"},
		func(part string) bool { return strings.Contains(upper, part) })
	if !isSetting {
		return value
	}
	found := slices.DeleteFunc(credential.InText(value), func(f credential.Finding) bool { // a placeholder has a credential's form
		return slices.Contains(slices.Collect(maps.Values(l.in.Placeholders)), value[f.Start:f.End])
	})
	if len(found) == 0 || found[0].End-found[0].Start == len(value) {
		return value
	}
	l.Withheld = append(l.Withheld, "$"+name)
	return withhold(value, found)
}

// removed stands for a credential that is not one of the run's secrets.
const removed = "cordon-removed"

// withoutCredentials returns a settings file with its credentials replaced, by the placeholder of
// the secret that has the setting's name if there is one. It reports false for what is not text,
// in which it could find none.
func withoutCredentials(name string, data []byte, placeholders map[string]string) ([]byte, bool) {
	if !safetext.IsText(data) {
		return nil, false
	}
	held := slices.Collect(maps.Values(placeholders))
	return []byte(credential.Replace(string(data), credential.InFile(name, data), func(f credential.Finding, value string) string {
		if slices.ContainsFunc(held, func(placeholder string) bool { return strings.Contains(placeholder, value) }) {
			return value
		}
		if placeholder, ok := placeholders[f.Name]; ok {
			return placeholder
		}
		return removed
	})), true
}
