package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// maxSearched bounds the folders in which a start looks for nested repositories.
const maxSearched = 500

// addNested gives each nested repository what the user's conditional includes make different there.
func (g *gitTaker) addNested() {
	var conditions []string
	for _, s := range g.config.Settings {
		if section, condition, _ := gitconfig.SplitKey(s.Key); section == "includeif" && s.Scope != gitconfig.Repository {
			conditions = append(conditions, condition)
		}
	}
	if len(conditions) == 0 {
		return
	}
	outer := usersValues(g.config)
	for i, dir := range g.nestedRepositories(conditions) {
		gitDir := gitDirOf(dir)
		n := &gitTaker{l: g.l, env: g.env, config: g.env.Effective(gitDir, commonDir(gitDir)), text: &gitText{}, files: map[string]string{}, canSign: g.canSign}
		inner := usersValues(n.config)
		n.takeAll(commonDir(gitDir), func(s gitconfig.Setting) bool {
			return s.Scope != gitconfig.Repository && !slices.Equal(inner[s.Key], outer[s.Key])
		})
		path := fmt.Sprintf("%s/.config/git/nested-%d", g.l.Home, i)
		shown := n.text.Len() > 0 && g.l.putFile(path, []byte(n.text.String()))
		if shown {
			g.write("includeif.gitdir:"+Literal(gitDir)+".path", path)
		}
		var differing []string
		for _, s := range slices.Concat(g.config.Settings, n.config.Settings) {
			section, _, name := gitconfig.SplitKey(s.Key)
			_, ownValue := n.config.Last(s.Key)
			_, isFile := n.files[s.Key]
			if kind := kindOfGitSetting(s); isFile || outer[s.Key] != nil && !ownValue && kind != gitLogin && kind != gitHostOnly && kind != gitSigning {
				differing = append(differing, section+"."+name)
			}
		}
		slices.Sort(differing)
		if len(differing) > 0 {
			g.l.addGap(fmt.Sprintf("the repository in %s gets the workspace's %s, unlike outside; to change that, set it in that repository",
				dir, strings.Join(slices.Compact(differing), ", ")), false)
		}
	}
}

// usersValues returns, by key, the settings that do not come from the repository.
func usersValues(config gitconfig.Config) map[string][]string {
	values := map[string][]string{}
	for _, s := range config.Settings {
		if s.Scope != gitconfig.Repository {
			values[s.Key] = append(values[s.Key], s.Value)
		}
	}
	return values
}

// nestedRepositories finds submodules, those that a condition names, and any others down to two folders deep.
func (g *gitTaker) nestedRepositories(conditions []string) []string {
	top := g.l.in.Workspace
	var dirs []string
	for _, s := range gitconfig.Parse(gitconfig.ReadFile(top + "/.gitmodules")) {
		if strings.HasSuffix(s.Key, ".path") {
			dirs = append(dirs, filepath.Join(top, s.Value))
		}
	}
	starts := []string{top}
	for _, condition := range conditions {
		_, pattern, _ := strings.Cut(condition, ":")
		path, _ := g.env.ExpandPath(pattern, "")
		path, _, _ = strings.Cut(path, "*")
		if filepath.IsAbs(path) {
			if real := hostfs.Resolved(strings.TrimSuffix(filepath.Clean(path), "/.git")); Within(real, top) && real != top {
				starts = append(starts, real)
			}
		}
	}
	for _, start := range starts {
		near := subfolders(start)
		found := slices.Clone(near)
		for _, dir := range near {
			if len(found) < maxSearched {
				found = append(found, subfolders(dir)...)
			}
		}
		dirs = append(append(dirs, start), found[:min(len(found), maxSearched)]...)
	}
	slices.Sort(dirs)
	return slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool { return dir == top || !Within(dir, top) || !exists(dir, ".git") })
}

func subfolders(dir string) (dirs []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && name[0] != '.' && name != "node_modules" {
			dirs = append(dirs, filepath.Join(dir, name))
		}
	}
	return dirs
}

func gitDirOf(dir string) string {
	named, isPointer := strings.CutPrefix(strings.TrimSpace(string(readStart(dir+"/.git", firstRead))), "gitdir: ")
	if !isPointer {
		return dir + "/.git"
	} else if !filepath.IsAbs(named) {
		named = dir + "/" + named
	}
	real, _ := Follow(named)
	return real
}
