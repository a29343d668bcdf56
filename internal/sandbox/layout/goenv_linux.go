package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

const (
	goSettings = ".config/go/env"
	// Go passes over these lines. The first tells a copied setting from one that a workload has saved.
	goCopied  = "# Cordon copied: "
	goLeftOut = "# Cordon left out all or part of: "
)

// goOwn are the settings that name where Go writes, of which a sandbox has its own, or how it gets credentials.
var goOwn = []string{"GOPATH", "GOMODCACHE", "GOCACHE", "GOCACHEPROG", "GOBIN", "GOTMPDIR", "GOENV", "GOAUTH"}

// goSettingsFile is where "go env -w" writes. It is empty if GOENV turns that off.
func (h Host) goSettingsFile() string {
	if h.Get("GOENV") == "off" {
		return ""
	}
	return cmp.Or(h.Get("GOENV"), h.configDir()+"/go/env")
}

// writeGoSettings copies what "go env -w" has saved, except where the private home has a value of its own.
func (l *Layout) writeGoSettings(home *privateHome) error {
	if _, covered := home.own[goSettings]; covered {
		return nil
	}
	var saved []byte
	if real, links := Follow(l.in.Host.goSettingsFile()); !l.throughWritable(real, links) && l.forbidden(real) == "" {
		saved, _ = os.ReadFile(real)
	}
	old, _ := home.read(goSettings, 64<<10)
	if len(saved)+len(old) == 0 {
		return nil
	}
	var text string
	for line := range strings.Lines(string(old)) {
		if !strings.HasPrefix(line, goCopied) && !strings.HasPrefix(line, goLeftOut) && !strings.Contains(string(old), goCopied+line) {
			text += strings.TrimSuffix(line, "\n") + "\n"
		}
	}
	own := "\n" + text
	for line := range strings.Lines(string(l.conceal(saved))) {
		name, value, ok := strings.Cut(strings.TrimSpace(line), "=")
		if !ok || name == "" || name[0] < 'A' || name[0] > 'Z' || strings.Contains(own, "\n"+name+"=") {
			continue
		}
		usable := l.usableGoSetting(name, value)
		if usable != value {
			text += goLeftOut + name + "\n"
		}
		if usable != "" || value == "" {
			text += goCopied + name + "=" + usable + "\n" + name + "=" + usable + "\n"
		}
	}
	return home.write(goSettings, []byte(text), 0o644)
}

// usableGoSetting returns a value without its credentials, and without what would not be found inside.
func (l *Layout) usableGoSetting(name, value string) string {
	words := strings.Fields(value)
	switch {
	case len(words) == 0 || slices.Contains(goOwn, name):
		return ""
	case slices.Contains([]string{"CC", "CXX", "FC", "AR", "GCCGO", "PKG_CONFIG"}, name) && !l.showsProgram(words[0]):
		return ""
	case name == "GOFLAGS":
		value = strings.Join(slices.DeleteFunc(words, l.namesMissing), " ")
	case name == "GOPROXY" && l.namesMissing(value):
		value = strings.Join(slices.DeleteFunc(strings.Split(value, ","), l.namesMissing), ",")
	case slices.ContainsFunc(words, l.namesMissing):
		return ""
	}
	return withhold(value, credential.InValue(name, value))
}

// namesMissing reports whether a flag or value names a path or program that the sandbox lacks.
func (l *Layout) namesMissing(word string) bool {
	flag, program, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
	if flag == "toolexec" || flag == "exec" || flag == "vettool" {
		return !l.showsProgram(program)
	}
	for part := range strings.FieldsFuncSeq(word, func(r rune) bool { return strings.ContainsRune(`=,|"'`, r) }) {
		for _, prefix := range []string{"file://", "-I", "-L"} {
			part = strings.TrimPrefix(part, prefix)
		}
		if filepath.IsAbs(part) && !l.shows(part) {
			return true
		}
	}
	return false
}

func (l *Layout) shows(path string) bool {
	real, _ := Follow(path)
	return exists(real) && (l.showing(real) != nil || Within(real, l.in.Workspace)) || l.Image != nil && InSystem(path) && l.Image.Has(path)
}

func (l *Layout) showsProgram(name string) bool {
	if l.Image != nil && l.Image.Program(name, l.Get("PATH")) != "" {
		return true
	} else if strings.Contains(name, "/") {
		return !filepath.IsAbs(name) || l.shows(name)
	}
	return slices.ContainsFunc(filepath.SplitList(l.Get("PATH")), func(dir string) bool { return l.shows(filepath.Join(dir, name)) })
}
