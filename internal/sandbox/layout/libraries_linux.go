package layout

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// libraryFolders are found by compiled programs, which cannot be searched for what they need.
var libraryFolders = []string{"lib", "lib64", "libexec", "jre", "node_modules"}

// The endings of what programs load from a library folder.
const (
	shellEndings = ".sh .bash .zsh .fish .ksh "
	codeEndings  = shellEndings + ".py .pyc .pyi .pth .js .cjs .mjs .ts .rb .pm .pl .lua .tcl .awk .sed .jq .php .el .vim .R .zig .nim " +
		".c .h .hpp .inc .a .o .ld .rlib .class .jmod .beam .app .hi .pc .cmake .typelib .mo .qm .qml .ttf .otf "
)

func endsIn(name, endings string) bool {
	extension := filepath.Ext(name)
	return extension != "" && strings.Contains(endings, extension+" ")
}

func isLibrary(name string) bool {
	return strings.Contains(name+".", ".so.") || endsIn(name, ".jar .dll .node .wasm .pak ")
}

// isPersonal reports whether a name is that of notes, keys or private settings.
func isPersonal(name string) bool {
	return endsIn(name, ".txt .md .org .bak .log .pem .key ") || name[0] == '.' && !strings.HasSuffix(name, ".json") ||
		strings.HasPrefix(name, "id_") && !strings.Contains(name, ".")
}

// isInstalled reports whether a folder is a vendor's, which has files of every kind and too many to sort at each start.
func (f *programFolder) isInstalled(path string) bool {
	parent := filepath.Base(filepath.Dir(path))
	switch {
	case slices.Contains(dotnetFolders, path):
		return exists(f.dir, "dotnet")
	case parent == "node_modules":
		name := filepath.Base(path)
		return name[0] == '@' || name == ".pnpm" || name == ".bin" || exists(f.dir, path, "package.json")
	case strings.HasSuffix(path, ".dist-info") || strings.HasSuffix(path, ".egg-info") || parent == "site-packages":
		return true
	}
	return slices.Contains(libraryFolders, path) && exists(f.dir, path, "std", "std.zig") ||
		(path == "jre" || path == "lib") && (exists(f.dir, path, "lib", "tzdb.dat") || exists(f.dir, path, "tzdb.dat"))
}

// sortLibrary keeps the code in a folder, at any depth, and reports whether there was any. In a package,
// or a folder that a script names, withData keeps all that is not personal.
func (f *programFolder) sortLibrary(folder neighbour, withData bool) (kept bool) {
	in, known := folder.path(), len(f.others)
	entries, _ := os.ReadDir(filepath.Join(f.dir, in))
	named := withData
	withData = withData || folder.in != "" && f.isPackage(in)
	for _, entry := range entries {
		child := neighbour{entry, in}
		switch name, kind := entry.Name(), entry.Type(); {
		case kind == fs.ModeSymlink, kind.IsDir() && f.isInstalled(child.path()):
		case kind.IsDir() && name[0] != '.':
			kept = f.sortLibrary(child, withData) || kept
			continue
		case !kind.IsRegular() || isPersonal(name):
			f.others = append(f.others, child)
			continue
		case isLibrary(name):
		case endsIn(name, shellEndings), folder.in == "" && endsIn(name, codeEndings): // where people write their own
			f.helpers = append(f.helpers, child.path())
		case endsIn(name, codeEndings), f.isProgram(child.path()):
		case withData:
			f.helpers = append(f.helpers, child.path())
		default:
			f.others = append(f.others, child)
			continue
		}
		kept = true
	}
	if !kept && !named && folder.in != "" {
		f.others = append(f.others[:known], folder)
	}
	return kept || named
}
