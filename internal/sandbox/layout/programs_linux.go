package layout

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// People keep all sorts of things in a folder on PATH. It shows its programs,
// the libraries beside them, and what its scripts name as their neighbours.

// dotnetFolders lie beside the program dotnet.
var dotnetFolders = []string{"host", "shared", "sdk", "sdk-manifests", "packs", "templates", "metadata"}

const (
	firstRead = 4 << 10   // enough for most scripts
	maxScript = 128 << 10 // of a longer one, only this much is searched
)

// showPrograms shows a folder on PATH without the private files in it.
func (l *Layout) showPrograms(bin string) {
	bin, added := l.show(bin, toolWhy, true)
	if !added {
		return
	}
	f := programFolder{dir: bin}
	if err := f.sort(); err != nil { // what cannot be listed cannot be told apart
		l.Root.Mounts = l.Root.Mounts[:len(l.Root.Mounts)-1]
		return
	}
	m := l.mountAt(bin)
	for _, entry := range f.others {
		m.Omit = append(m.Omit, entry.path())
	}
	for _, name := range f.helpers {
		l.withholdIn(filepath.Join(bin, name))
	}
}

// A programFolder sorts the entries of a folder on PATH.
type programFolder struct {
	dir      string
	programs []string    // executable files
	helpers  []string    // other files that are needed, which may hold credentials
	others   []neighbour // not needed
}

// A neighbour is an entry of a folder on PATH, or of a folder in that.
type neighbour struct {
	fs.DirEntry
	in string // its folder, from the one on PATH
}

func (n neighbour) path() string { return filepath.Join(n.in, n.Name()) }

func (f *programFolder) sort() error {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		switch name, kind := entry.Name(), entry.Type(); {
		case kind == fs.ModeSymlink: // it leads to something only if that is shown
		case kind.IsDir() && f.isInstalled(name):
		case kind.IsDir() && slices.Contains(libraryFolders, name):
			f.sortLibrary(neighbour{DirEntry: entry}, false)
		case !kind.IsRegular():
			f.others = append(f.others, neighbour{DirEntry: entry})
		case isLibrary(name):
		case f.isProgram(name):
			f.programs = append(f.programs, name)
		case strings.HasPrefix(strings.ToLower(name), "activate"): // of a virtual environment
			f.helpers = append(f.helpers, name)
		default:
			f.others = append(f.others, neighbour{DirEntry: entry})
		}
	}
	f.keepNamed()
	return err
}

// isProgram looks into a file with a dot in its name, since on some file systems everything is executable.
func (f *programFolder) isProgram(path string) bool {
	name := filepath.Base(path)
	var info unix.Stat_t
	if unix.Lstat(f.dir+"/"+path, &info) != nil || info.Mode&0o111 == 0 {
		return false
	}
	if !strings.Contains(name, ".") || name[0] != '.' && filepath.Ext(name) == ".sh" {
		return true
	}
	start := string(readStart(f.dir+"/"+path, 4))
	return strings.HasPrefix(start, "#!") || start == "\x7fELF" || strings.HasPrefix(start, "MZ")
}

// keepNamed takes out of others what a script names, and then what those files name.
func (f *programFolder) keepNamed() {
	candidate := func(entry neighbour) bool {
		return entry.Type().IsRegular() || entry.IsDir() && entry.Name()[0] != '.' && entry.Name() != "__pycache__"
	}
	for queue := slices.Concat(f.programs, f.helpers); len(queue) > 0 && slices.ContainsFunc(f.others, candidate); queue = queue[1:] {
		path := f.dir + "/" + queue[0]
		script := string(readStart(path, firstRead))
		if strings.HasPrefix(script, "\x7fELF") {
			continue
		} else if len(script) == firstRead {
			script = string(readStart(path, maxScript))
		}
		s := caller{text: script, name: filepath.Base(path), inFolder: f.entersFolder(script)}
		var folders []neighbour
		known := len(f.helpers)
		f.others = slices.DeleteFunc(f.others, func(entry neighbour) bool {
			around := programFolder{dir: filepath.Join(f.dir, entry.in)}
			needed := candidate(entry) && around.needs(s, entry)
			if needed && entry.IsDir() {
				folders = append(folders, entry)
			} else if needed {
				f.helpers = append(f.helpers, entry.path())
			}
			return needed
		})
		for _, folder := range folders {
			f.sortLibrary(folder, true)
		}
		queue = append(queue, f.helpers[known:]...)
	}
}

// A caller is a script that may need its neighbours.
type caller struct {
	text, name string
	inFolder   bool // it makes its own folder the current one
}

// ownPath has the ways in which a script writes its own path or folder.
var ownPath = []string{"$0", "${0", "BASH_SOURCE", "__file__", "__FILE__", "__filename", "__dirname", "__dir__", "argv[0]", "FindBin"}

func hasOwnPath(text string) bool {
	return slices.ContainsFunc(ownPath, func(way string) bool { return strings.Contains(text, way) })
}

// entersFolder reports whether a script changes to this folder, other than to learn its name.
func (f *programFolder) entersFolder(script string) bool {
	for _, verb := range []string{"cd ", "pushd ", "chdir"} {
		for rest := script; strings.Contains(rest, verb); {
			var before string
			before, rest, _ = strings.Cut(rest, verb)
			line, _, _ := strings.Cut(rest[:min(len(rest), 200)], "\n")
			if strings.Contains(line, "pwd") || strings.HasPrefix(strings.TrimSpace(before[strings.LastIndexByte(before, '\n')+1:]), "#") {
				continue
			}
			line, _, _ = strings.Cut(strings.NewReplacer("&", ";", "|", ";", ">", ";").Replace(line), ";")
			place := strings.Trim(strings.TrimPrefix(line, "-- "), `"' /`)
			variable := strings.Trim(place, "${}")
			_, value, _ := strings.Cut(script, variable+"=")
			value, _, _ = strings.Cut(value, "\n")
			if hasOwnPath(place) && !strings.HasSuffix(place, "..") || variable != place && hasOwnPath(value) ||
				!strings.Contains(filepath.Base(place), "$") && strings.Contains(place, "/") && f.endsAtFolder(place+"/") {
				return true
			}
		}
	}
	return false
}

// extendsOwnName reports whether a script makes a name from its own, as in "$0.impl" and "${0%.sh}.awk".
func (s caller) extendsOwnName(name string) bool {
	for _, own := range []string{s.name, strings.TrimSuffix(s.name, filepath.Ext(s.name))} {
		ending, ok := strings.CutPrefix(name, own)
		if !ok || len(ending) < 2 || !strings.ContainsAny(ending[:1], ".-_") {
			continue
		}
		for line := range strings.Lines(s.text) {
			before, _, found := strings.Cut(line, ending)
			if found && hasOwnPath(before) && !strings.HasPrefix(strings.TrimSpace(before), "#") {
				return true
			}
		}
	}
	return false
}

// needs reports whether a script loads an entry as code, or finds it from its own place.
func (f *programFolder) needs(s caller, entry fs.DirEntry) bool {
	name := entry.Name()
	stem, extension := strings.TrimSuffix(name, filepath.Ext(name)), filepath.Ext(name)
	isModule := slices.Contains([]string{".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pm", ".lua"}, extension)
	if stem == "" || !isModule {
		stem = name
	}
	for _, before := range mentions(s.text, stem) {
		words := strings.FieldsFunc(before, func(r rune) bool { return strings.ContainsRune(" \t(;&|", r) })
		has := func(verbs ...string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(verbs, word) })
		}
		switch {
		case strings.HasPrefix(strings.TrimSpace(before), "#"):
		case has("import", "from", "require", "require_relative", "use") && (isModule || entry.IsDir() && f.isPackage(name)):
			return true
		case has(".", "source") && !entry.IsDir() && (!strings.HasSuffix(before, "/") || f.endsAtFolder(before)):
			return true
		case isPersonal(name): // a script that opens someone's notes or keys does not make them part of a tool
		case s.inFolder && (!strings.HasSuffix(before, "/") || strings.HasSuffix(before, "./") && !strings.HasSuffix(before, "../")):
			return true
		case f.endsAtFolder(before) || strings.Contains(before, "__file__") || strings.Contains(before, "__dirname") || strings.Contains(before, "__dir__"):
			return true
		}
	}
	return !isPersonal(name) && s.extendsOwnName(name)
}

func (f *programFolder) isPackage(name string) bool {
	return exists(f.dir, name, "__init__.py") || exists(f.dir, name, "index.js")
}

// endsAtFolder reports whether text ends with a way to write this folder: its name, a variable or a command's output.
func (f *programFolder) endsAtFolder(text string) bool {
	text, ok := strings.CutSuffix(text, "/")
	path := strings.Trim(text[strings.LastIndexAny(text, " \t=")+1:], `"'(`)
	if !ok || filepath.IsAbs(path) {
		return ok && path == f.dir
	}
	last := filepath.Base(path)
	return last == filepath.Base(f.dir) || strings.ContainsAny(last, "$)}`") && last != "$HOME" && last != "${HOME}"
}

// mentions returns the start of the line before each use of word that is not part of a longer name.
func mentions(text, word string) (starts []string) {
	inName := func(b byte) bool {
		return b == '_' || b == '-' || b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z'
	}
	const reach = 200 // a bundled script is one long line
	for from := 0; ; {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return starts
		}
		start, end := from+i, from+i+len(word)
		if (start == 0 || !inName(text[start-1]) && text[start-1] != '.') && (end == len(text) || !inName(text[end])) {
			before := text[max(0, start-reach):start]
			starts = append(starts, before[strings.LastIndexByte(before, '\n')+1:])
		}
		from = end
	}
}

// readStart returns the first bytes of a file, in fewer system calls than os.File takes. It does not wait on a pipe.
func readStart(path string, limit int64) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	data := make([]byte, limit)
	n, _ := unix.Read(fd, data)
	return data[:max(n, 0)]
}
