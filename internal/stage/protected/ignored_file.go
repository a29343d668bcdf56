package protected

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// fileVerdict judges an ignored file outside node_modules and Python's
// environments. It goes by what was there before, which the run cannot choose.
func (j *judge) fileVerdict(c IgnoredChange) Verdict {
	folded := Fold(c.Path)
	if toolCaches().covers(folded) {
		return Verdict{}
	}
	if why := j.precious(c); why != "" {
		return Verdict{Held: why}
	}
	if dependency := j.vendored(c.Path); dependency != "" && j.existed(dependency) {
		return Verdict{Package: dependency}
	}
	name := path.Base(folded)
	if !c.Existed || remadeFiles().find("", name) != "" || isNumberedOutput(name) {
		return Verdict{}
	}
	built := j.inBuildFolder(path.Dir(c.Path))
	if built && plainOutput().find("", name) != "" {
		return Verdict{}
	}
	start := j.tree.Before(c.Path, 512)
	switch {
	case bytes.HasPrefix(start, []byte(sqliteStart)):
		return Verdict{Held: lostDatabase}
	case built || looksMade(start) || j.compiledFromSibling(c.Path):
		return Verdict{}
	}
	return Verdict{Held: lostFile}
}

// precious says why a change is held even in a build folder, or returns "".
func (j *judge) precious(c IgnoredChange) string {
	for _, suffix := range journalSuffixes {
		// Even a new journal changes what its database holds.
		database, isJournal := strings.CutSuffix(c.Path, suffix)
		if isJournal && j.wasDatabase(database) {
			return lostDatabase
		}
	}
	name := Fold(path.Base(c.Path))
	switch {
	case !c.Existed:
	case isEnvFile(name) || strings.HasSuffix(name, ".env"):
		return lostFile
	case databases().find("", name) != "":
		return lostDatabase
	}
	return ""
}

func (j *judge) wasDatabase(rel string) bool {
	name := Fold(path.Base(rel))
	if strings.HasSuffix(rel, "/") || rel == "" || toolCaches().covers(Fold(rel)) || !j.existed(rel) {
		return false
	}
	return databases().find("", name) != "" || string(j.tree.Before(rel, len(sqliteStart))) == sqliteStart
}

// vendored returns the entry of a vendor folder that rel is or lies in, or "".
func (j *judge) vendored(rel string) string {
	names := strings.Split(rel, "/")
	folder := ""
	for i, name := range names {
		marked := slices.ContainsFunc(vendorMarkers[name], func(marker string) bool {
			return j.existed(path.Join(names[:i+1]...) + "/" + marker)
		})
		if marked || vendorFolders().find(folder, Fold(name)) != "" {
			return path.Join(names[:min(i+2, len(names))]...)
		}
		folder = Fold(name)
	}
	return ""
}

// findBuildFolder reports whether dir is a build's output folder or lies in one. The workspace never is.
func (j *judge) findBuildFolder(dir string) bool {
	if dir == "." {
		return false
	}
	parent := path.Dir(dir)
	if j.inBuildFolder(parent) || buildFolders().find(Fold(path.Base(parent)), Fold(path.Base(dir))) != "" {
		return true
	}
	for _, marker := range buildMarkers {
		if string(j.tree.Before(dir+"/"+marker.name, len(marker.start))) == marker.start {
			return true
		}
	}
	return false
}

// isNumberedOutput recognises a rotated log, such as app.log.1, and a library's version, such as libz.so.1.
func isNumberedOutput(name string) bool {
	stem := strings.TrimRight(strings.TrimSuffix(name, ".gz"), "0123456789.-")
	return strings.HasSuffix(stem, ".log") || strings.HasSuffix(stem, ".so")
}

// looksMade reports whether a file that begins with start came from a compiler or a generator.
func looksMade(start []byte) bool {
	text := string(start)
	if slices.ContainsFunc(programStarts, func(magic string) bool { return strings.HasPrefix(text, magic) }) {
		return true
	}
	text = strings.ToLower(text)
	return slices.ContainsFunc(generatedNotes, func(note string) bool { return strings.Contains(text, note) })
}

// siblingSources lists output that compilers write beside its source.
var siblingSources = []struct{ output, source string }{
	{".js", ".ts"}, {".js", ".tsx"}, {".d.ts", ".ts"}, {".css", ".scss"}, {".css", ".less"}, {".pdf", ".tex"},
}

func (j *judge) compiledFromSibling(rel string) bool {
	for _, pair := range siblingSources {
		stem, ok := strings.CutSuffix(rel, pair.output)
		if ok && j.existed(stem+pair.source) {
			return true
		}
	}
	return false
}
