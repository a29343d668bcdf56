package packages

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// Maven and Gradle have no lock files with digests. A project gets the modules that its build files name,
// and those that these depend on, in each version that the host has.

// A module is a library or a plugin, in any version.
type module struct{ group, artifact string }

func (m module) valid() bool {
	return m.group != "" && m.artifact != "" && !strings.ContainsAny(m.group+m.artifact, "/$") &&
		m.artifact[0] != '.' && !slices.Contains(strings.Split(m.group, "."), "")
}

// toolGroups are public, and have what builds fetch although no file names it: default plugins, test runners and compilers.
var toolGroups = []string{
	"org.apache.maven", "org.apache.maven.plugins", "org.apache.maven.surefire", "org.codehaus.plexus", "org.codehaus.mojo",
	"org.junit.platform", "org.junit.jupiter", "org.junit.vintage", "org.jacoco", "org.jetbrains.kotlin", "org.gradle.kotlin",
	"org.scala-lang", "org.scala-sbt", "com.puppycrawl.tools", "net.sourceforge.pmd", "com.github.spotbugs", "com.google.googlejavaformat",
}

// An element is a node of a POM.
type element struct {
	XMLName  xml.Name
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

func parsePOM(data []byte) (root element) {
	decoder := xml.NewDecoder(bytes.NewReader(data))
	decoder.Strict, decoder.Entity = false, xml.HTMLEntity
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // names are ASCII
	// What was read before a fault is still of use.
	_ = decoder.Decode(&root)
	return root
}

func (e element) child(name string) element {
	for _, c := range e.Children {
		if c.XMLName.Local == name {
			return c
		}
	}
	return element{}
}

func (e element) value(name string) string { return strings.TrimSpace(e.child(name).Text) }

// A moduleWalk follows dependencies through one cache.
type moduleWalk struct {
	// files shares a module, and returns the paths of its files. A direct one is named by the project itself.
	files      func(m module, direct bool) []string
	sharer     *sharer
	seen       map[module]bool
	parents    map[module]bool
	paths      map[module][]string
	properties map[string]string // of every POM so far, for one that uses its parent's
}

func newModuleWalk(s *sharer, files func(module, bool) []string) *moduleWalk {
	return &moduleWalk{files, s, map[module]bool{}, map[module]bool{}, map[module][]string{}, map[string]string{}}
}

// reach shares a module and what it needs. The plugins and tests of the project's parents are the project's too.
func (w *moduleWalk) reach(m module, direct, asParent bool) {
	if !m.valid() || w.seen[m] && (!asParent || w.parents[m]) {
		return
	}
	if !w.seen[m] {
		w.paths[m] = w.files(m, direct)
	}
	w.seen[m], w.parents[m] = true, asParent
	for _, name := range w.paths[m] {
		switch path.Ext(name) {
		case ".pom":
			w.readPOM(parsePOM(bytes.ToValidUTF8(w.sharer.read(name), nil)), asParent, false)
		case ".module":
			w.readGradleModule(w.sharer.read(name))
		}
	}
}

func (w *moduleWalk) readPOM(pom element, own, direct bool) {
	parent := pom.child("parent")
	w.reach(module{parent.value("groupId"), parent.value("artifactId")}, direct, own)
	group := cmp.Or(pom.value("groupId"), parent.value("groupId"))
	local := map[string]string{
		"project.groupId": group, "pom.groupId": group, "groupId": group,
		"project.parent.groupId": parent.value("groupId"), "project.artifactId": pom.value("artifactId"),
	}
	for _, property := range pom.child("properties").Children {
		local[property.XMLName.Local] = strings.TrimSpace(property.Text)
	}
	expand := func(text string) string {
		for range 3 { // a property can use another
			text = os.Expand(text[:min(len(text), 300)], func(name string) string { return cmp.Or(local[name], w.properties[name], "/") })
		}
		return text
	}
	maps.Copy(w.properties, local)
	var visit func(e element, managed bool)
	visit = func(e element, managed bool) {
		name := e.XMLName.Local
		if name == "exclusions" || name == "parent" || !own && (name == "build" || name == "reporting") {
			return
		}
		m := module{expand(e.value("groupId")), expand(e.value("artifactId"))}
		if words := strings.Split(strings.TrimSpace(e.Text), ":"); own && len(words) > 2 { // in a plugin's settings
			m = module{expand(words[0]), expand(words[1])}
		}
		// A managed dependency is only a choice of version, and a company's list of those names all that it has.
		if scope := e.value("scope"); (!managed || scope == "import") && (own || scope != "test") {
			w.reach(m, direct, false)
		}
		for _, c := range e.Children {
			visit(c, managed || name == "dependencyManagement")
		}
	}
	for _, e := range pom.Children {
		visit(e, false)
	}
}

func (w *moduleWalk) readGradleModule(data []byte) {
	type reference struct{ Group, Module string }
	var metadata struct {
		Variants []struct {
			Dependencies []reference
			AvailableAt  reference `json:"available-at"`
		}
	}
	_ = json.Unmarshal(data, &metadata) // its POM is read too
	for _, variant := range metadata.Variants {
		for _, r := range append(variant.Dependencies, variant.AvailableAt) {
			w.reach(module{r.Group, r.Module}, false, false)
		}
	}
}

// shareMaven leaves out the notes of where each file came from. They have addresses, and without
// them Maven takes a file whichever mirror the user's settings name.
func shareMaven(s *sharer, poms [][]byte) {
	add := func(dir string) (added []string) {
		for _, entry := range s.folder(dir) {
			name := entry.Name()
			if !entry.IsDir() && name[0] != '_' && name != "resolver-status.properties" && !strings.HasSuffix(name, ".lastUpdated") {
				s.add(dir + "/" + name)
				added = append(added, dir+"/"+name)
			}
		}
		return added
	}
	w := newModuleWalk(s, func(m module, direct bool) (files []string) {
		dir, missing := strings.ReplaceAll(m.group, ".", "/")+"/"+m.artifact, len(s.missing)
		add(dir)
		for _, version := range s.subfolders(dir, "") {
			files = append(files, add(version)...)
			if direct || strings.HasSuffix(version, "-SNAPSHOT") {
				s.watch(version)
			}
		}
		s.missing = s.missing[:missing]
		if direct {
			s.watch(dir)
		}
		return files
	})
	for _, pom := range poms {
		w.readPOM(parsePOM(bytes.ToValidUTF8(pom, nil)), true, true)
	}
	for _, group := range toolGroups {
		dir := strings.ReplaceAll(group, ".", "/")
		s.watch(dir)
		add(dir) // the plugins' short names
		for _, artifact := range s.subfolders(dir, "") {
			w.reach(module{group, path.Base(artifact)}, strings.HasSuffix(group, ".plugins"), false)
		}
	}
}

// shareGradle cannot run the build scripts, so it takes a module if they have both its group and its name as words.
func shareGradle(s *sharer, scripts [][]byte) {
	const files = "files-2.1"
	words := map[string]bool{}
	for _, script := range scripts {
		for word := range bytes.FieldsFuncSeq(script, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"':=(),@{}[]`, r) }) {
			words[string(word)] = true
		}
	}
	s.watch(".")
	s.watch(files)
	metadata := s.subfolders(".", "metadata-")
	w := newModuleWalk(s, func(m module, direct bool) (found []string) {
		name, missing := "/"+m.group+"/"+m.artifact, len(s.missing)
		for _, version := range s.subfolders(files+name, "") {
			for _, digest := range s.subfolders(version, "") {
				for _, file := range s.list(digest) {
					found = append(found, digest+"/"+file)
				}
			}
			if direct {
				s.watch(version)
			}
		}
		s.addTree(files + name)
		for _, dir := range metadata {
			s.addTree(dir + "/descriptors" + name)
		}
		s.missing = s.missing[:missing]
		if direct {
			s.watch(files + name)
		}
		return found
	})
	for _, dir := range s.subfolders(files, "") {
		group := path.Base(dir)
		isTool := slices.Contains(toolGroups, group)
		if !words[group] && !isTool && !strings.HasPrefix(group, "org.jetbrains.kotlin.") && !strings.HasPrefix(group, "org.gradle.") {
			continue
		}
		s.watch(dir)
		for _, artifact := range s.list(dir) {
			if words[artifact] || isTool || artifact == group+".gradle.plugin" {
				w.reach(module{group, artifact}, words[group], false)
			}
		}
	}
	// Gradle finds nothing without these indexes. That of addresses, resource-at-url.bin, is not among them.
	for _, dir := range metadata {
		for _, name := range s.list(dir) {
			if strings.HasPrefix(name, "module-") {
				s.addCopy(dir + "/" + name)
			}
		}
	}
}

// shareWrapper shares the release of Gradle or Maven that a project's wrapper would download.
// A company's own build of one has another name, and may have credentials in it.
func shareWrapper(s *sharer, properties []byte) {
	for line := range strings.Lines(string(properties)) {
		key, address, _ := strings.Cut(strings.TrimSpace(line), "=")
		name := strings.TrimSuffix(path.Base(address), ".zip")
		version := strings.TrimSuffix(strings.TrimSuffix(name, "-bin"), "-all")
		version = strings.TrimPrefix(strings.TrimPrefix(version, "gradle-"), "apache-maven-")
		if strings.TrimSpace(key) != "distributionUrl" || version == "" || strings.Trim(strings.Replace(version, "-rc-", ".", 1), "0123456789.") != "" {
			continue
		}
		for _, dir := range []string{name, strings.TrimSuffix(name, "-bin")} {
			for _, download := range s.subfolders(dir, "") {
				s.watch(download)
				s.addText(download + "/conf/settings.xml")
				for _, unpacked := range s.subfolders(download, "apache-maven-") {
					s.addText(unpacked + "/conf/settings.xml")
				}
				s.addTree(download, "docs", "src", "init.d")
			}
		}
	}
}
