package stage

import (
	"bytes"
	"encoding/gob"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/merge"
)

const surveyFile = "survey"

// finding is one record of a survey: a file's text, part of an index, or a list of clean files.
type finding struct {
	Path   string
	Mode   uint32
	GitDir string
	Size   int // of the whole index
	Data   []byte
	Sum    uint32 // of Data, since the survey is never synced
	Clean  []cleanFile
	// Seen marks the version at the workload's first write, and Unedited says that it was still the first.
	Seen, Unedited bool
}

// cleanFile is a file that was as git's index has it.
type cleanFile struct {
	Path, ID string
	Mode     uint32
	Size     int64
}

// surveyed is what is known of the workspace at the start.
type surveyed struct {
	texts, indexes, seen map[string]finding
	clean                map[string]cleanFile
}

// atStart reads the survey as far as it got.
func (c *capture) atStart() *surveyed {
	if c.start != nil {
		return c.start
	}
	c.start = &surveyed{map[string]finding{}, map[string]finding{}, map[string]finding{}, map[string]cleanFile{}}
	file, err := os.Open(c.stage.path(surveyFile))
	if err != nil {
		return c.start
	}
	defer file.Close()
	for log := gob.NewDecoder(file); ; {
		var f finding
		if log.Decode(&f) != nil || f.Sum != crc32.ChecksumIEEE(f.Data) {
			return c.start
		}
		for _, clean := range f.Clean {
			c.start.clean[clean.Path] = clean
		}
		if f.GitDir != "" {
			f.Data = append(c.start.indexes[f.GitDir].Data, f.Data...)
			c.start.indexes[f.GitDir] = f
		} else if f.Seen {
			c.start.seen[f.Path] = f
		} else if f.Path != "" {
			c.start.texts[f.Path] = f
		}
	}
}

// startIndex returns the index that a git directory had at the start, or nil.
func (c *capture) startIndex(gitDir string) []byte {
	if c.stage.startIndex != nil && gitDir == c.stage.setup.Git.GitDir {
		data, _ := fstree.ReadAll(c.stage.startIndex, gitdata.MaxIndexSize)
		return data
	}
	if f := c.atStart().indexes[gitDir]; len(f.Data) == f.Size {
		return f.Data
	}
	return nil
}

// startText returns a file of the workspace as it was at the start, if that is certain.
func (c *capture) startText(rel string) (text []byte, mode uint32, ok bool) {
	if f, ok := c.atStart().texts[rel]; ok {
		return f.Data, f.Mode, true
	}
	clean, ok := c.atStart().clean[rel]
	if !ok || clean.Size > maxTextSize {
		return nil, 0, false
	}
	if c.objects == nil {
		c.objects = openObjects(c.stage.format(), filepath.Join(commonDir(c.stage.setup.Git.GitDir), "objects"))
	}
	text, err := c.objects.Content(clean.ID)
	// Another size means that git converts the file as it checks it out.
	return text, clean.Mode, err == nil && int64(len(text)) == clean.Size
}

// keepStart records the version that both sides began from, where the base is not it.
func (c *capture) keepStart(e *entry, out *baseWriter) (err error) {
	var text []byte
	ok := false
	switch {
	case e.New.Type != typeFile:
	case e.Role == roleIndex && e.Stale == "":
		text, _ = c.hosts[e.At.Tree].ReadFile(e.At.Rel, gitdata.MaxIndexSize)
		index, _ := gitdata.ParseIndex(text, e.Format, nil)
		ok = text != nil && index.Meaning == e.Base.Meaning
	case e.Role == roleIndex:
		text = c.startIndex(c.stage.hostPath(e.repo()))
		ok = text != nil
	case e.Role == roleWork && e.At.Tree == 0 && e.Stale == editedDuring && !c.rules.Hidden(e.At.Rel):
		text, e.StartMode, ok = c.startText(e.At.Rel)
		if ok = ok && isText(text); ok {
			text, e.StartMode = c.laterStart(e, text)
		}
	}
	if ok && c.stage.values.in(text) == "" {
		e.Start, err = out.add(text)
	}
	return err
}

// laterStart returns a version of the user's that the run's includes, and so began from, or else first.
func (c *capture) laterStart(e *entry, first []byte) (text []byte, mode uint32) {
	seen, noted := c.atStart().seen[e.At.Rel]
	if c.stage.setup.Trees[0].Method != Overlay || seen.Unedited {
		return first, e.StartMode
	} else if !noted { // the present one is the only one at hand
		seen.Data, _ = c.hosts[0].ReadFile(e.At.Rel, merge.MaxSize)
		seen.Mode = e.Base.perm()
	}
	theirs, err := c.staged[0].ReadFile(e.At.Rel, merge.MaxSize)
	if err != nil || seen.Data == nil || !isText(seen.Data) || !isText(theirs) {
		return first, e.StartMode
	} else if both, err := merge.Text(first, seen.Data, theirs); err != nil || !bytes.Equal(both, theirs) {
		return first, e.StartMode
	} else if seen.Mode != e.New.perm() {
		return seen.Data, e.StartMode
	}
	return seen.Data, seen.Mode
}

// objects reads one repository's objects, and those that it borrows.
type objects struct {
	*gitdata.Store
	roots roots
}

func openObjects(format gitdata.Format, hostDir string, more ...gitdata.Folder) *objects {
	o := new(objects)
	var folders []gitdata.Folder
	for _, dir := range append([]string{hostDir}, alternates(hostDir)...) {
		if root, err := fstree.Open(dir, 0); err == nil {
			o.roots, folders = append(o.roots, root), append(folders, objectFolder(root, ""))
		}
	}
	o.Store = gitdata.NewStore(format, historyBudget, append(folders, more...)...)
	return o
}

func (o *objects) close() {
	if o != nil {
		o.Close()
		o.roots.close()
	}
}
