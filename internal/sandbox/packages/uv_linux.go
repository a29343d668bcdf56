package packages

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// buildTools are what uv installs to build a project. No lock file names them.
const buildTools = `setuptools setuptools-scm wheel hatchling hatch-vcs editables packaging pathspec pluggy trove-classifiers
	flit-core poetry-core pdm-backend uv-build maturin tomli tomlkit`

// shareUv shares what the host has of the packages that a lock file names. From the public index the name
// is enough. From any other, the cache must have noted a digest that the lock file has.
func shareUv(s *sharer, lock []byte) {
	digests := map[string]bool{}
	for _, digest := range hexWords(lock, 64) {
		digests[digest] = true
	}
	names := pythonNames(lock)
	s.watch(".")
	for _, bucket := range slices.Concat(s.subfolders(".", "wheels-"), s.subfolders(".", "sdists-")) {
		for _, name := range slices.Concat(names, strings.Fields(buildTools)) {
			shareUvFolder(s, bucket+"/pypi/"+name, func([]byte) bool { return true })
		}
		s.watch(bucket + "/index")
		s.watch(bucket + "/url")
		for _, index := range slices.Concat(s.subfolders(bucket+"/index", ""), s.subfolders(bucket+"/url", "")) {
			s.watch(index)
			missing := len(s.missing)
			for _, name := range names {
				shareUvFolder(s, index+"/"+name, func(pointer []byte) bool { return notesDigest(pointer, digests) })
			}
			s.missing = s.missing[:missing]
		}
	}
	for _, bucket := range s.subfolders(".", "simple-") {
		for _, name := range slices.Concat(names, strings.Fields(buildTools)) {
			s.add(bucket + "/pypi/" + name + ".rkyv")
		}
	}
}

// notesDigest looks for a digest in MessagePack, where the byte after it can be anything.
func notesDigest(pointer []byte, digests map[string]bool) bool {
	const stringOf64 = "\xd9\x40"
	return slices.ContainsFunc(bytes.Split(pointer, []byte(stringOf64))[1:], func(rest []byte) bool {
		return len(rest) >= 64 && digests[string(rest[:64])]
	})
}

// pythonNames returns the packages of a uv.lock or a requirements.txt, as the cache spells them.
func pythonNames(lock []byte) (names []string) {
	isLock := bytes.Contains(lock, []byte("[[package]]"))
	for line := range strings.Lines(strings.ToLower(string(lock))) {
		line, named := strings.CutPrefix(line, `name = "`)
		if end := strings.IndexAny(line, "\"=<>~![;@# \t\r\n"); end >= 0 {
			line = line[:end]
		}
		if named == isLock && line != "" && line[0] != '-' && !strings.Contains(line, "/") {
			names = append(names, strings.NewReplacer("_", "-", ".", "-").Replace(line))
		}
	}
	return names
}

// shareUvFolder shares one package. A wheel is a pointer, X.http, and a link X to its unpacked files.
// A source archive has a folder for each version, with the pointer revision.http and the wheels built from it.
func shareUvFolder(s *sharer, dir string, allowed func(pointer []byte) bool) {
	entries := s.folder(dir)
	if len(entries) > 0 {
		s.watch(dir)
	}
	accept := func(pointer string) bool {
		data := s.read(pointer)
		return data != nil && allowed(data) && !hasLogin(data)
	}
	for _, entry := range entries {
		name := dir + "/" + entry.Name()
		if stem, isPointer := strings.CutSuffix(name, ".http"); isPointer && accept(name) {
			addUvArchive(s, stem)
			s.add(name)
			if metadata := stem + ".msgpack"; slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == filepath.Base(metadata) }) && !hasLogin(s.read(metadata)) {
				s.add(metadata)
			}
		} else if entry.IsDir() && accept(name+"/revision.http") {
			for _, revision := range s.subfolders(name, "") {
				for _, built := range s.folder(revision) {
					if built.Type() == fs.ModeSymlink {
						addUvArchive(s, revision+"/"+built.Name())
					}
				}
			}
			s.addTree(name, "src")
		}
	}
}

func addUvArchive(s *sharer, link string) {
	if archive := s.addLink(link); strings.HasPrefix(archive, "archive-") && strings.Contains(archive, "/") {
		s.addTree(archive)
	}
}

// sharePlaywright gives a project that uses Playwright the browsers, which are public builds.
// The same folder has browser profiles, with their cookies, and those lack the mark of an installation.
func sharePlaywright(s *sharer, manifest []byte) {
	if !bytes.Contains(manifest, []byte("playwright")) {
		return
	}
	s.watch(".")
	for _, browser := range s.subfolders(".", "") {
		if s.has(browser + "/INSTALLATION_COMPLETE") {
			s.addTree(browser)
		}
	}
}
