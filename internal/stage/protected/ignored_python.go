package protected

import (
	"cmp"
	"encoding/csv"
	"path"
	"slices"
	"strings"
)

// environmentEntries are the names at the top of a Python environment. Anything else there is the user's.
var environmentEntries = []string{
	"bin", "lib", "lib64", "include", "share", "etc", "man", "Scripts", "Lib", "Include", "conda-meta", "pyvenv.cfg", "pip.conf", "pip.ini",
}

// scaffolding is what comes with an environment and belongs to no package.
var scaffolding = rowsFor(
	row{"bin/activate bin/activate.* bin/activate_this.py bin/deactivate.* scripts/activate* scripts/deactivate*", "a shell runs it to enter the environment"},
	row{"bin/python bin/python3 bin/python3.* bin/pypy bin/pypy3* bin/pydoc.bat scripts/python.exe scripts/pythonw.exe pyvenv.cfg lib64", "it chooses the interpreter"},
	row{"site-packages/_virtualenv.* *.virtualenv", "uv and virtualenv add it"},
)

// A pythonJudge judges changes inside Python environments that were there before the run.
type pythonJudge struct {
	*judge
	recorded func(environment string) map[string]string
}

func newPythonJudge(j *judge) *pythonJudge {
	p := &pythonJudge{judge: j}
	p.recorded = remember(p.readRecords)
	return p
}

// environmentOf returns the folder of the existing environment that rel is part of, or "".
func (p *pythonJudge) environmentOf(rel string) string {
	at := 0
	for name := range strings.SplitSeq(rel, "/") {
		if name == "node_modules" {
			break
		}
		if slices.Contains(environmentEntries, name) && (p.existed(rel[:at]+"pyvenv.cfg") || p.existed(rel[:at]+"conda-meta")) {
			return path.Clean(rel[:at])
		}
		at += len(name) + 1
	}
	return ""
}

func (p *pythonJudge) verdict(c IgnoredChange, environment string) Verdict {
	if strings.Contains(c.Path, "/__pycache__/") {
		return Verdict{}
	}
	module := moduleOf(c.Path)
	replaced, recorded := p.recorded(environment)[c.Path]
	if module == "" && !recorded && p.precious(c) != "" {
		return p.fileVerdict(c)
	}
	settings, remade := p.byPath[path.Join(environment, "pyvenv.cfg")]
	if remade && !settings.Exists || p.changed(path.Join(environment, "conda-meta/history")) {
		return Verdict{Package: environment}
	}
	// The records do not count here, so that no package can lay claim to bin/activate.
	isScaffolding := scaffolding().find(Fold(path.Base(path.Dir(c.Path))), Fold(path.Base(c.Path))) != ""
	if isScaffolding && (module == "" || module == c.Path) {
		if remade || !c.Exists {
			return Verdict{Package: environment}
		}
		return Verdict{Held: editedEnv}
	}
	switch {
	case replaced != "":
		return Verdict{Package: replaced}
	case !c.Exists, recorded && c.Existed:
		return Verdict{Package: cmp.Or(module, c.Path)}
	case recorded:
		return Verdict{Package: p.extended(module)}
	}
	return Verdict{Held: editedEnv}
}

// moduleOf returns the entry of site-packages that rel is or lies in, or "".
func moduleOf(rel string) string {
	site, rest, ok := strings.Cut(rel, "/site-packages/")
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return rel[:len(site)+len("/site-packages/")+len(name)]
}

// extended returns the existing module that a new distribution adds to or hides
// by installing into module, or "". A namespace, such as google/, is made to be shared.
func (p *pythonJudge) extended(module string) string {
	if module == "" {
		return ""
	}
	dir, name := path.Split(module)
	stem, _, _ := strings.Cut(name, ".")
	switch {
	case stem == "":
	case p.existed(dir + stem + "/__init__.py"):
		return dir + stem
	case p.existed(dir + stem + ".py"):
		return dir + stem + ".py"
	}
	return ""
}

// readRecords maps each file that an install or a removal accounts for to the
// folder of the distribution that was replaced or removed, or to "" for a new one.
func (p *pythonJudge) readRecords(environment string) map[string]string {
	records := slices.DeleteFunc(slices.Clone(p.changesBelow(environment)), func(c IgnoredChange) bool { return !isRecord(c.Path) })
	files, replaced := map[string]string{}, map[string]string{}
	for _, c := range records {
		if c.Existed {
			listed := listedFiles(c.Path, p.tree.Before(c.Path, maxListSize))
			folder := mainFolder(c.Path, listed)
			replaced[distribution(c.Path)] = folder
			for _, file := range listed {
				files[file] = folder
			}
		}
	}
	for _, c := range records {
		if c.Exists {
			folder := replaced[distribution(c.Path)]
			for _, file := range listedFiles(c.Path, p.tree.After(c.Path, maxListSize)) {
				files[file] = cmp.Or(folder, files[file])
			}
		}
	}
	return files
}

// isRecord reports whether rel lists the files of a distribution.
func isRecord(rel string) bool {
	named := strings.HasSuffix(rel, ".dist-info/RECORD") || strings.HasSuffix(rel, ".egg-info/installed-files.txt")
	return named && moduleOf(rel) == path.Dir(rel)
}

// distribution returns the name of a record's distribution, without its version and in one spelling.
func distribution(record string) string {
	name, _, _ := strings.Cut(path.Base(path.Dir(record)), "-")
	return strings.ReplaceAll(strings.ToLower(name), ".", "_")
}

// listedFiles returns a record and the files that it lists, as paths from the workspace.
func listedFiles(record string, data []byte) []string {
	files, base := []string{record}, path.Dir(record)
	if path.Base(record) == "RECORD" {
		base = path.Dir(base)
	}
	reader := csv.NewReader(strings.NewReader(string(data)))
	reader.FieldsPerRecord, reader.LazyQuotes, reader.ReuseRecord = -1, true, true
	for {
		fields, err := reader.Read()
		if err != nil {
			return files
		}
		files = append(files, path.Join(base, fields[0]))
	}
}

// mainFolder returns the folder that stands for a distribution: the one with its name, or else that of its record.
func mainFolder(record string, files []string) string {
	name := distribution(record)
	for _, file := range files {
		if module := moduleOf(file); strings.EqualFold(path.Base(module), name) {
			return module
		}
	}
	return path.Dir(record)
}
