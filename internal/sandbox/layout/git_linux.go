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
	"github.com/cordon-run/cordon/internal/base/hostfs"
)

const (
	gitBegin = "# Cordon rewrites the lines from here\n"
	gitEnd   = "# to here for each run.\n"
)

// writeGitSettings puts the user's settings at the top of ~/.gitconfig, and
// keeps whatever a workload or files.home has put below them.
func (l *Layout) writeGitSettings(home *privateHome, gitDir string) error {
	g := l.takeGit(gitDir)
	old, _ := home.read(".gitconfig", 16<<20)
	rest := string(old)
	if _, after, ok := strings.Cut(rest, gitEnd); ok {
		rest = after
	}
	if err := home.write(".gitconfig", []byte(gitBegin+g.text.String()+gitEnd+rest), 0o644); err != nil {
		return err
	}
	ignores := g.userFile("core.excludesfile", "ignore")
	for _, glob := range l.in.Contract.Files.Hide { // or "git add ." would fail on a file that it cannot read
		if !filepath.IsAbs(glob) {
			ignores = fmt.Appendf(ignores, "\n/%s\n", glob)
		}
	}
	for name, data := range map[string][]byte{".config/git/ignore": ignores, ".config/git/attributes": g.userFile("core.attributesfile", "attributes")} {
		if old, _ := home.read(name, 1); len(data)+len(old) == 0 {
			continue
		} else if err := home.write(name, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// AddGit adds what git's settings name, for a layout that gets no home. AddHome does that too.
func (l *Layout) AddGit(gitDir string) { l.takeGit(gitDir) }

// A gitTaker sorts the settings that git has outside.
type gitTaker struct {
	l       *Layout
	env     gitconfig.Env
	config  gitconfig.Config
	text    *gitText          // what is being written: the run's ~/.gitconfig, or a file that the repository includes
	files   map[string]string // those that are copied to git's usual places, by key
	forced  []string          // as key=value: overrides of what git reads inside by itself
	canSign bool
}

// A gitText is a file of settings.
type gitText struct {
	strings.Builder
	section string // the last header in it
}

// takeGit works out the settings that hold for the workspace's repository at this moment, by any include.
func (l *Layout) takeGit(gitDir string) *gitTaker {
	host := l.in.Host
	g := &gitTaker{l: l, text: &gitText{}, files: map[string]string{}}
	g.env = Host{Env: append([]string{"HOME=" + host.Home}, host.Env...)}.lookUp
	common := commonDir(gitDir)
	g.config = g.env.Effective(gitDir, common)
	g.canSign = g.hasSigningKey()
	g.takeAll(common, func(gitconfig.Setting) bool { return true })
	g.addNested()
	if gitDir != "" {
		g.addLinkedHooks(common)
	}
	// Repacking would stage the whole history.
	g.write("gc.auto", "0")
	g.write("maintenance.auto", "false")
	if len(l.in.Contract.Files.Hide) > 0 || l.in.Contract.User != "" { // a hidden file has another inode, and root sees another owner
		g.write("core.checkstat", "minimal")
		g.write("core.trustctime", "false")
	}
	if len(g.forced) > 0 {
		// Not GIT_CONFIG_KEY_0, since some agents keep variables with such names from their commands.
		parameters := l.Get("GIT_CONFIG_PARAMETERS")
		for _, setting := range g.forced {
			parameters += " '" + strings.ReplaceAll(setting, "'", `'\''`) + "'"
		}
		l.Set("GIT_CONFIG_PARAMETERS", strings.TrimSpace(parameters))
	}
	return g
}

// takeAll sorts the wanted settings. What the repository includes from outside is shown where it names it, and so keeps its rank.
func (g *gitTaker) takeAll(common string, wanted func(gitconfig.Setting) bool) {
	sources, global := map[string]gitSource{}, g.text
	copies, includedBy := map[string]*gitText{}, map[string]string{} // by the file that the repository names; that file, by each that it leads to
	for _, s := range g.config.Settings {
		source, known := sources[s.File]
		if !known {
			source = g.sourceOf(s, common)
			sources[s.File] = source
		}
		if section, _, _ := gitconfig.SplitKey(s.Key); section == "include" || section == "includeif" {
			dir, _ := filepath.Split(s.File)
			path, _ := g.env.ExpandPath(s.Value, dir)
			if source >= writableSource {
				sources[path] = barredSource
			}
			if s.Scope == gitconfig.Repository && source == sharedSource {
				includedBy[path] = path
			} else if s.Scope == gitconfig.Repository {
				includedBy[path] = includedBy[s.File]
			}
			continue
		}
		switch {
		case !wanted(s) || source == barredSource:
		case source == sharedSource:
			g.correct(s)
		case s.Scope == gitconfig.Repository:
			named := includedBy[s.File]
			copies[named] = cmp.Or(copies[named], &gitText{})
			g.text = copies[named]
			g.take(s, false)
			g.text = global
		default:
			g.take(s, source == userSource)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(copies)) {
		real, links := Follow(path)
		isGlobal := path == g.l.in.Host.Home+"/.gitconfig" || real == g.l.Home+"/.gitconfig"
		text := copies[path].String()
		shown := text != "" && path != "" && !isGlobal && g.l.putFile(real, []byte(text))
		if shown {
			g.l.addLinks(links)
		} else {
			global.WriteString(text)
			global.section = ""
		}
	}
}

// commonDir returns the git directory that has a linked worktree's settings.
func commonDir(gitDir string) string {
	named := strings.TrimSpace(string(readStart(gitDir+"/commondir", firstRead)))
	if gitDir == "" || named == "" {
		return gitDir
	} else if !filepath.IsAbs(named) {
		named = gitDir + "/" + named
	}
	real, _ := Follow(named)
	return real
}

// A gitSource says how far a file of settings is taken.
type gitSource int

const (
	userSource     gitSource = iota // the run gets a copy of its settings
	sharedSource                    // git reads the file itself inside
	writableSource                  // a run may have written it, so it cannot bring in other files
	barredSource
)

func (g *gitTaker) sourceOf(s gitconfig.Setting, common string) gitSource {
	if s.File == "" {
		return userSource
	}
	real, links := Follow(s.File)
	reach, _ := g.l.Explain(real)
	switch inRepository := s.Scope == gitconfig.Repository; {
	case inRepository && (g.l.shows(real) || Within(real, common)),
		s.Scope == gitconfig.System && g.l.shows(real) && g.l.showing(real) != nil && g.l.in.Host.Get("GIT_CONFIG_SYSTEM") == "":
		return sharedSource
	case reach == Barred || reach == Hidden || !g.l.writable(real) && g.l.throughWritable(real, links):
		return barredSource
	case reach == Direct && !Within(real, g.l.in.Workspace): // in the workspace, a change to it is held
		return writableSource
	}
	return userSource
}

// take copies a setting if it can work inside. Only a trusted one can have a file shown.
func (g *gitTaker) take(s gitconfig.Setting, trusted bool) {
	section, _, name := gitconfig.SplitKey(s.Key)
	kind := kindOfGitSetting(s)
	switch {
	case s.Scope == gitconfig.Repository && !slices.Contains(gitSections, section): // the file may be any other program's
		return
	case s.Key == "safe.directory" && (s.Value == "*" || Within(g.l.in.Workspace, filepath.Clean(strings.TrimSuffix(s.Value, "*")))):
	case kind == gitSigning && !g.canSign:
		if g.l.isCopied(s.File) || g.l.shows(s.File) {
			g.correct(s)
		}
		fallthrough
	case kind == gitLogin || kind == gitHostOnly:
		fmt.Fprintf(g.text, "# left out: %s.%s\n", section, name)
		return
	case holdsCredential(s) || string(g.l.conceal([]byte(s.Key+" "+s.Value))) != s.Key+" "+s.Value:
		if section == "filter" {
			g.write(strings.TrimSuffix(s.Key, name)+"required", "true")
		}
		g.l.addGap(fmt.Sprintf("git's setting %s.%s is left out, as it has a credential; to use that, bind it under secrets", section, name), false)
		return
	case kind == gitStorage:
		g.correct(s)
		return
	case kind == gitCommand && !g.hasPrograms(s):
		return
	case kind == gitFilter && !g.hasPrograms(s):
		g.require(s)
	case kind == gitUserFile || kind == gitFile || kind == gitFolder:
		var keep bool
		s.Value, keep = g.bring(s, kind, trusted)
		if !keep {
			return
		}
	}
	g.write(s.Key, s.Value)
}

// correct deals with a setting that git reads inside whatever Cordon copies.
func (g *gitTaker) correct(s gitconfig.Setting) {
	if last, _ := g.config.Last(s.Key); last != s.Value {
		return
	}
	switch kind := kindOfGitSetting(s); kind {
	case gitSigning:
		if !g.canSign && isSigningSwitch(s.Key) && gitconfig.IsTrue(s.Value) {
			g.forced = append(g.forced, s.Key+"=false")
		}
	case gitStorage:
		// Large files that are stored anywhere else would not come back with their pointers.
		if reach, _ := g.l.Explain(s.Value); filepath.IsAbs(s.Value) && reach == Direct {
			g.write(s.Key, s.Value)
		} else if s.Value != "lfs" {
			g.forced = append(g.forced, s.Key+"=lfs")
			if filepath.IsAbs(s.Value) && exists(s.Value) {
				g.l.addGap(fmt.Sprintf("git's large files are in a folder that the run lacks; to share it, add to the contract: files: {write: [%q]}", s.Value), false)
			}
		}
	case gitFilter:
		if !g.hasPrograms(s) {
			g.require(s)
		}
	case gitCommand:
		g.hasPrograms(s)
	case gitUserFile, gitFile, gitFolder:
		g.bring(s, gitFile, false)
	default:
	}
}

// require has git fail at a filter that it cannot run. Otherwise it would commit the file unfiltered.
func (g *gitTaker) require(s gitconfig.Setting) {
	g.forced = append(g.forced, s.Key[:strings.LastIndexByte(s.Key, '.')]+".required=true")
}

// hasSigningKey reports whether the contract gives the run the user's key.
func (g *gitTaker) hasSigningKey() bool {
	host := g.l.in.Host
	key := cmp.Or(host.Get("GNUPGHOME"), host.Home+"/.gnupg")
	if format, _ := g.config.Last("gpg.format"); format == "ssh" {
		named, _ := g.config.Last("user.signingkey")
		key, _ = g.env.ExpandPath(strings.TrimSuffix(named, ".pub"), "")
	}
	return filepath.IsAbs(key) && exists(key) && (g.l.isCopied(key) || g.l.shows(key) && !Within(key, g.l.in.Workspace))
}

// bring shows the file or folder that a setting names. It returns the value to use inside, if there is to be one.
func (g *gitTaker) bring(s gitconfig.Setting, kind gitKind, trusted bool) (value string, keep bool) {
	l := g.l
	path, _ := g.env.ExpandPath(s.Value, "")
	if kind == gitUserFile {
		g.files[s.Key] = ""
	}
	if !filepath.IsAbs(path) || !exists(path) && kind != gitUserFile { // it means the same inside
		return s.Value, true
	}
	real, links := Follow(path)
	if kind == gitUserFile && trusted {
		g.files[s.Key] = path
		return "", false
	}
	if trusted && !l.throughWritable(real, links) && hostfs.IsDir(real) == (kind == gitFolder) && !l.shows(real) {
		if s.Key == "core.hookspath" {
			l.showPrograms(real)
		} else {
			l.show(real, toolWhy, true)
		}
		if m := l.mountAt(real); m != nil {
			l.reasons[real] = "named by git's setting " + s.Key
			l.withholdInAll(real)
			l.withholdInAll(real + "/hooks")
			l.addLinkedPrograms(real)
		}
	}
	switch {
	case !exists(real):
		return "", false
	case !l.shows(real) && !l.isCopied(path):
		l.lack(real, "git's setting "+s.Key+" names something that the run lacks", false)
		return "", false
	case len(links) > 0 && !l.isCopied(path):
		return real, true
	}
	return s.Value, true
}

// userFile returns the user's ignore rules or attributes, without which git status would differ inside.
func (g *gitTaker) userFile(key, name string) []byte {
	path, named := g.files[key]
	if !named {
		path = g.l.in.Host.configDir() + "/git/" + name
	}
	return g.l.readSettings(path)
}

// hasPrograms reports whether the run has what a command names on the host, and tells the user if not.
func (g *gitTaker) hasPrograms(s gitconfig.Setting) bool {
	l, host := g.l, g.l.in.Host
	for i, word := range strings.FieldsFunc(s.Value, func(r rune) bool { return strings.ContainsRune(" \t\n!|;&()<>", r) }) {
		path := host.expandHome(strings.NewReplacer(`"`, "", "'", "").Replace(word))
		if i == 0 && l.in.Contract.Commands != nil && s.Scope != gitconfig.System && host.program(path) != "" && !slices.Contains(l.in.Contract.Commands, path) {
			l.addGap(fmt.Sprintf("git's setting %s runs %s; to allow that, add %q under commands", s.Key, path, path), false)
			return false
		}
		if i == 0 && l.Image != nil && host.program(path) != "" && !l.showsProgram(path) {
			l.addGap("git's settings name the program "+path+", which the image lacks", false)
			return false
		}
		if !filepath.IsAbs(path) || l.isCopied(path) {
			continue
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !l.shows(path) {
			l.lack(filepath.Clean(path), "git's setting "+s.Key+" needs a file that the run lacks", kindOfGitSetting(s) == gitFilter)
			return false
		}
	}
	return true
}

func (g *gitTaker) write(key, value string) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	section, subsection, name := gitconfig.SplitKey(key)
	if section == "" || name == "" || strings.Contains(key, "\n") {
		return
	}
	if len(key) > len(section)+len(name)+1 {
		section += ` "` + quote(subsection) + `"`
	}
	if section != g.text.section {
		fmt.Fprintf(g.text, "[%s]\n", section)
		g.text.section = section
	}
	fmt.Fprintf(g.text, "\t%s = \"%s\"\n", name, quote(value))
}
