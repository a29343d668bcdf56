package layout

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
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
func (l *Layout) writeGitSettings(home *privateHome, gitDir string) error {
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
	if len(l.in.Contract.Files.Hide) > 0 { // a hidden file has another inode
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
	for _, s := range gitconfig.Parse(data) {
		section, condition, name := gitconfig.SplitKey(s.Key)
		// Of git's conditions, gitdir is the kind that people choose identities by.
		included := section == "includeif" && name == "path" && gitconfig.MatchesGitDir(condition, path, g.home, g.gitDir)
		if included || s.Key == "include.path" {
			g.read(g.expand(s.Value, filepath.Dir(path)), depth+1)
		} else {
			g.values[s.Key] = s.Value
		}
	}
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
