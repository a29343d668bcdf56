package gitconfig

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

const (
	maxIncludeDepth = 10   // git's own
	maxReads        = 1000 // files that include each other twice would otherwise be read without end
	maxTotalSize    = 2 * maxFileSize
)

// Effective reads what git would read in a repository: the system's settings,
// the user's, the repository's, the worktree's and the environment's, with
// their includes. Outside a repository, gitDir is "".
func Effective(gitDir, commonDir string) Config {
	return Env(os.LookupEnv).Effective(gitDir, commonDir)
}

// Effective is the function of that name, for these variables.
func (e Env) Effective(gitDir, commonDir string) Config {
	first := loader{env: e, gitDir: gitDir, commonDir: cmp.Or(commonDir, gitDir)}
	first.loadAll()
	if !first.needsRemotes {
		return first.config
	}
	// A condition on a remote's address also sees the remotes that come after it.
	second := loader{env: e, gitDir: gitDir, commonDir: first.commonDir, remoteURLs: remoteURLs(first.config.Settings)}
	second.loadAll()
	return second.config
}

// A loader makes one pass over the files.
type loader struct {
	env               Env
	scope             Scope // of what is being read
	gitDir, commonDir string
	remoteURLs        []string
	needsRemotes      bool // a condition asked for remoteURLs
	reads, size       int
	config            Config
}

func (l *loader) loadAll() {
	l.scope = System
	for _, file := range l.env.systemFiles() {
		l.load(file, true, 0)
	}
	l.scope = Global
	for _, file := range l.env.globalFiles() {
		l.load(file, true, 0)
	}
	l.scope = Repository
	if l.gitDir != "" {
		own := Config{Settings: l.load(l.commonDir+"/config", true, 0)}
		perWorktree, _ := own.Last("extensions.worktreeconfig")
		l.load(l.gitDir+"/config.worktree", IsTrue(perWorktree), 0)
	}
	l.scope = Command
	for _, s := range l.env.environmentSettings() {
		l.add(s, true, 0)
	}
}

// load adds a file and its includes, and returns the settings of the file itself.
func (l *loader) load(file string, active bool, depth int) []Setting {
	if file == "" || depth > maxIncludeDepth {
		return nil
	}
	// The limits apply to includes only, so that those cannot crowd out a later file of git's own.
	if depth > 0 && (l.reads >= maxReads || l.size >= maxTotalSize) {
		return nil
	}
	if !slices.Contains(l.config.Files, file) {
		l.config.Files = append(l.config.Files, file)
	}
	data := ReadFile(file)
	l.reads++
	l.size += len(data)
	settings := Parse(data)
	for _, s := range settings {
		s.File = file
		l.add(s, active, depth)
	}
	return settings
}

func (l *loader) add(s Setting, active bool, depth int) {
	s.Scope = l.scope
	if active {
		l.config.Settings = append(l.config.Settings, s)
	} else {
		l.config.Inactive = append(l.config.Inactive, s)
	}
	section, condition, name := SplitKey(s.Key)
	conditional := section == "includeif" && name == "path"
	if s.Key != "include.path" && !conditional {
		return
	}
	dir, _ := filepath.Split(s.File) // unlike Dir, Split does not clean
	file, ok := l.env.ExpandPath(s.Value, dir)
	if ok && (s.File != "" || filepath.IsAbs(file)) {
		l.load(file, active && (!conditional || l.holds(condition, s.File)), depth+1)
	}
}

func remoteURLs(settings []Setting) (urls []string) {
	for _, s := range settings {
		section, remote, name := SplitKey(s.Key)
		if section == "remote" && remote != "" && name == "url" {
			urls = append(urls, s.Value)
		}
	}
	return urls
}

const maxFileSize = 4 << 20

// ReadFile returns up to 4 MiB of a regular file, and nil for anything else.
// It follows links, and never waits for the writer of a FIFO.
func ReadFile(path string) []byte { return hostfs.Head(path, maxFileSize) }
