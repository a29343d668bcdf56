package snapshot

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// A Snapshot is the workspace at one moment.
type Snapshot struct {
	ID      content.Digest    // of Files, in the store
	Files   manifest.Manifest // with the workspace's stamps
	Objects string            // the set of links that holds git's objects, if there is one
	Time    int64             // when it was begun, on the clock that stamps files

	StandIns []standin.Record // what Files has in place of credentials
	searched searched
}

// Options says how to take a snapshot.
type Options struct {
	Copy     bool                   // have no parts
	Parts    []string               // if not nil, have only these
	Objects  string                 // with Parts, the set of links to add to
	Hidden   func(path string) bool // files that must not be read; may be nil
	Progress func(manifest.Progress)

	Credentials
}

// A hostIndex is the latest snapshot. Like new contents, it counts only during one boot.
type hostIndex struct {
	boot, workspace string
	id              content.Digest
	files           manifest.Manifest
	searched        searched
}

func (h *hostIndex) code(c *manifest.Codec) {
	c.String(&h.boot)
	c.String(&h.workspace)
	c.Digest(&h.id)
	c.Stamped(&h.files)
	h.searched.code(c)
}

func (p *Project) readIndex(name string) hostIndex {
	index := hostIndex{searched: newSearched("")}
	data, err := record.ReadBytes(p.path(name))
	c := manifest.Reader(data)
	index.code(c)
	if err != nil || c.Err() != nil || index.boot != record.Boot() {
		return hostIndex{workspace: index.workspace, searched: index.searched}
	}
	return index
}

// writeIndex keeps a reading's stamps for the next one.
func (p *Project) writeIndex(name string, s *Snapshot) error {
	var c manifest.Codec
	(&hostIndex{record.Boot(), p.Host.Main, s.ID, s.Files, s.searched}).code(&c)
	return record.WriteBytes(p.path(name), c.Bytes(), false)
}

// has reports whether the index is that of a reading like s.
func (h *hostIndex) has(s *Snapshot) bool {
	return h.boot != "" && slices.Equal(s.Files, h.files) && reflect.DeepEqual(s.searched, h.searched)
}

// Take reads the workspace, and stores what the store lacks. The caller holds the project.
func (p *Project) Take(o Options) (*Snapshot, error) {
	alone, err := lock(p.path(viewsDir), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer fstree.Unlock(alone)
	root, err := p.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	last := p.readIndex(hostFile)
	s, err := p.readAtRest(root, last, o)
	if err != nil {
		return nil, err
	}
	if err := p.remember(s, last); err != nil {
		return nil, err
	}
	// After the refs were read, so that it has all that they need.
	s.Objects, err = p.linkObjects(root, ObjectParts(s.Files), o)
	return s, err
}

// ForgetStamps has the next Take read and store every file again.
func (p *Project) ForgetStamps() { _ = os.Remove(p.path(hostFile)) }

// readAtRest reads the workspace again if git or SQLite wrote to it meanwhile,
// since half of a checkout or of a transaction would be no state at all.
func (p *Project) readAtRest(root *fstree.Root, last hostIndex, o Options) (*Snapshot, error) {
	const tries, pause = 20, 50 * time.Millisecond
	for try := 1; ; try++ {
		s, err := p.read(root, last, &hostReader{Options: o, store: p.Store, credentials: &credentialReader{}})
		if err != nil || try == tries || !inFlux(root, s.Files, s.Time) {
			return s, err
		}
		last.files, last.searched = s.Files, s.searched
		time.Sleep(pause)
	}
}

// read lists the workspace once, and reads what has changed since last.
func (p *Project) read(root *fstree.Root, last hostIndex, reader *hostReader) (*Snapshot, error) {
	terms, err := reader.terms()
	if err != nil {
		return nil, err
	}
	c := reader.credentials
	c.Credentials, c.before, c.now = reader.Credentials, last.searched, newSearched(terms)
	c.Links = last.searched.links
	reader.moved, reader.meter = moved(last.files), manifest.NewMeter(reader.Progress, "reading the workspace", 0)
	defer reader.meter.End()
	w := walk[hostFolder]{reader: reader, lenient: true}
	files, err := w.run(root, hostFolder{rules: hostRules(p.Host).Top()}, "", nil, last.files)
	if err != nil {
		return nil, fmt.Errorf("read the workspace: %w", err)
	}
	c.now.links = settingsLinks(p.Host, files)
	if !maps.Equal(c.now.links, c.Links) { // which is known only now, so those files are read again
		last.files, last.searched = files, c.now
		return p.read(root, last, &hostReader{Options: reader.Options, store: reader.store, credentials: &credentialReader{shown: c.shown}})
	}
	return &Snapshot{Files: files, Time: w.began, StandIns: c.now.records(), searched: c.now}, nil
}

// inFlux reports whether a file that vouches for others has changed since it was read.
func inFlux(root *fstree.Root, files manifest.Manifest, began int64) bool {
	differs := func(e *manifest.Entry) bool {
		if e == nil || e.Is(manifest.Partial) {
			return false
		}
		st, _ := root.Lstat(e.Path)
		return manifest.StampOf(&st) != e.Stamp
	}
	for i := range files {
		e := &files[i]
		if database, ok := DatabaseOf(e.Path); ok && (differs(e) || differs(files.Find(database))) {
			return true
		}
		gitDir, isHead := strings.CutSuffix(e.Path, "/HEAD")
		if !isHead || files.Find(gitDir+"/config") == nil && files.Find(gitDir+"/commondir") == nil {
			continue
		}
		const atWork = int64(5 * time.Second) // an older lock is stale, or waits for an editor
		if lock, _ := root.Lstat(gitDir + "/index.lock"); lock.Mode != 0 && began-lock.Ctim.Nano() < atWork {
			return true
		}
		if differs(e) || differs(files.Find(gitDir+"/index")) || differs(files.Find(gitDir+"/packed-refs")) || differs(files.Find(gitDir+"/logs/HEAD")) {
			return true
		}
	}
	return false
}

// Journals are the endings of the files that belong with a SQLite database.
var Journals = []string{"-wal", "-journal", "-shm"}

// DatabaseOf returns the database that a path would be a journal of.
func DatabaseOf(path string) (string, bool) {
	for _, suffix := range Journals {
		if database, ok := strings.CutSuffix(path, suffix); ok {
			return database, true
		}
	}
	return "", false
}

// remember gives a snapshot its id, and keeps its stamps for the next one.
func (p *Project) remember(s *Snapshot, last hostIndex) (err error) {
	s.ID = last.id
	if last.has(s) {
		return p.Store.Flush()
	}
	if s.ID, err = manifest.Entries.Save(p.Store, s.Files); err != nil {
		return err
	}
	if err := p.Store.Flush(); err != nil {
		return err
	}
	return p.writeIndex(hostFile, s)
}

// ObjectParts lists the parts that are git's objects.
func ObjectParts(files manifest.Manifest) []string {
	return slices.DeleteFunc(files.Parts(), func(path string) bool {
		gitDir, ok := strings.CutSuffix(path, "/objects")
		return !ok || files.Find(gitDir+"/HEAD") == nil
	})
}
