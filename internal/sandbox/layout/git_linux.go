package layout

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// gitKeys are the user's git settings that a workload gets. The others may
// hold credentials or name programs.
var gitKeys = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase", "pull.ff",
}

const (
	gitBegin = "# Cordon rewrites the lines from here\n"
	gitEnd   = "# to here for each run.\n"
)

// writeGitSettings puts the user's identity at the top of ~/.gitconfig, and
// keeps whatever a workload or files.home has put below it.
func (l *Layout) writeGitSettings(home *privateHome, gitDir string, copied bool) error {
	host := l.in.Host
	user := gitSettings{home: host.Home, gitDir: gitDir, values: map[string]string{}}
	if global := host.Get("GIT_CONFIG_GLOBAL"); global != "" {
		user.read(global, 0)
	} else {
		user.read(host.configDir()+"/git/config", 0)
		user.read(host.Home+"/.gitconfig", 0)
	}
	// Repacking would stage the whole history.
	settings := map[string]string{"gc.auto": "0", "maintenance.auto": "false"}
	if copied || len(l.in.Contract.Files.Hide) > 0 { // a copied or hidden file has another inode
		settings["core.checkstat"], settings["core.trustctime"] = "minimal", "false"
	}
	for _, key := range gitKeys {
		if value, ok := user.values[key]; ok {
			settings[key] = value
		}
	}
	text := []byte(gitBegin)
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		section, name, _ := strings.Cut(key, ".")
		text = fmt.Appendf(text, "[%s]\n\t%s = \"%s\"\n", section, name, quote.Replace(settings[key]))
	}
	old, _ := home.read(".gitconfig", 1<<20)
	rest := string(old)
	if _, after, ok := strings.Cut(rest, gitEnd); ok {
		rest = after
	}
	if err := home.write(".gitconfig", append(text, gitEnd+rest...), 0o644); err != nil {
		return err
	}
	// Without the user's own ignore rules, git status would differ inside.
	ignores, _ := os.ReadFile(cmp.Or(user.expand(user.values["core.excludesfile"], "/"), host.configDir()+"/git/ignore"))
	for _, glob := range l.in.Contract.Files.Hide { // or "git add ." would fail on a file that it cannot read
		if !filepath.IsAbs(glob) {
			ignores = fmt.Appendf(ignores, "\n/%s\n", glob)
		}
	}
	if old, _ := home.read(".config/git/ignore", 1); len(ignores)+len(old) == 0 {
		return nil
	}
	return home.write(".config/git/ignore", ignores, 0o644)
}

// gitSettings reads git's configuration files, with their includes.
type gitSettings struct {
	home, gitDir string
	values       map[string]string
}

func (g *gitSettings) read(path string, depth int) {
	const maxDepth = 10 // git's own
	data, err := os.ReadFile(path)
	if err != nil || depth > maxDepth {
		return
	}
	text := strings.NewReplacer("\ufeff", "", "\\\r\n", "", "\\\n", "").Replace(string(data))
	section, condition := "", ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			section, condition, line = gitSection(line)
		}
		name, value, ok := strings.Cut(line, "=")
		if !ok {
			continue
		}
		key, value := section+"."+strings.ToLower(strings.TrimSpace(name)), gitValue(value)
		switch dir := filepath.Dir(path); {
		case key == "include.path", key == "includeif.path" && g.holds(condition, dir):
			g.read(g.expand(value, dir), depth+1)
		case condition == "":
			g.values[key] = value
		}
	}
}

func gitSection(line string) (section, subsection, rest string) {
	if name, quoted, ok := strings.Cut(line[1:], `"`); ok && !strings.Contains(name, "]") {
		subsection, rest, _ = strings.Cut(quoted, `"]`)
		return strings.ToLower(strings.TrimSpace(name)), subsection, rest
	}
	section, rest, _ = strings.Cut(line[1:], "]")
	return strings.ToLower(strings.TrimSpace(section)), "", rest
}

// gitValue undoes quotes and escapes, and drops a comment.
func gitValue(raw string) string {
	var value []byte
	kept, quoted := 0, false // kept: the length without trailing space
	raw = strings.TrimSpace(raw)
	for i := 0; i < len(raw) && (quoted || raw[i] != '#' && raw[i] != ';'); i++ {
		switch c := raw[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(raw):
			i++
			value = append(value, cmp.Or(map[byte]byte{'n': '\n', 't': '\t'}[raw[i]], raw[i]))
		case !quoted && (c == ' ' || c == '\t'):
			value = append(value, c)
			continue
		default:
			value = append(value, c)
		}
		kept = len(value)
	}
	return string(value[:kept])
}

func (g *gitSettings) expand(path, dir string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return g.home + "/" + rest
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + strings.TrimPrefix(path, "./")
}

// holds evaluates a gitdir condition, the kind that people choose identities by.
func (g *gitSettings) holds(condition, dir string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if kind != "gitdir" && kind != "gitdir/i" || g.gitDir == "" {
		return false
	}
	if strings.HasPrefix(pattern, "~/") || strings.HasPrefix(pattern, "./") {
		pattern = g.expand(pattern, dir)
	} else if !filepath.IsAbs(pattern) {
		pattern = "/**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if kind == "gitdir/i" {
		return doublestar.MatchUnvalidated(strings.ToLower(pattern), strings.ToLower(g.gitDir))
	}
	return doublestar.MatchUnvalidated(pattern, g.gitDir)
}
