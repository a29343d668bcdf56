package stage

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// WritePatch writes every change outside git directories, held and
// ignored ones too, as a patch that git apply takes. A patch cannot express empty
// folders, hard links, or any permission but the owner's execute bit. Changes
// that are barred for a secret are left out.
func (s *Stage) WritePatch(w io.Writer) error {
	_, _, err := s.Diff(DiffOptions{Ignored: true}, w)
	return err
}

type patcher struct {
	stage    *Stage
	format   gitdata.Format
	staged   roots
	base     *os.File
	readable bool
}

func (s *Stage) openPatcher(m *manifest) (p patcher, err error) {
	p = patcher{stage: s, format: m.Format}
	if p.staged, err = openRoots(s.stagedDirs()); err != nil {
		return p, err
	}
	if p.base, err = os.Open(s.path(baseFile)); err != nil {
		p.staged.close()
	}
	return p, err
}

func (p patcher) close() {
	p.staged.close()
	p.base.Close()
}

// ownChange returns e with the version that the run's change began from as its base, if that is
// known. Against the user's later one, a patch would seem to take their edit back.
func (p patcher) ownChange(e *entry) *entry {
	own := *e
	switch {
	case e.Role != roleWork || !e.pending():
		return e
	case e.Done != nil && (e.Done.Text.Kept || e.Done.Now.Type != typeFile):
		own.Base, own.Text, own.BaseID = e.Done.Now, e.Done.Text, ""
	case e.Done == nil && e.Stale != "" && e.Start.Kept:
		own.Base, own.Text = node{Type: typeFile, Mode: e.StartMode, Size: e.Start.Size}, e.Start
	default:
		return e
	}
	if text, known := p.stage.kept(own.Text); known {
		id := p.format.NewHash("blob", int64(len(text)))
		id.Write(text)
		own.Base.Digest, own.BaseID = digestOf(text), hex.EncodeToString(id.Sum(nil))
	}
	return &own
}

// parts returns what a patch has for entries. A change in place has one entry at both ends.
func (p patcher) parts(entries []*entry) (parts []rename) {
	renames := p.findRenames(entries)
	for _, e := range entries {
		if r, renamed := renames[e]; r.to == e {
			parts = append(parts, r)
		} else if !renamed && e.Secret == "" && !e.Base.same(e.New) && (e.Base.isLeaf() || e.New.isLeaf()) {
			parts = append(parts, rename{from: e, to: e})
		}
	}
	return parts
}

func (p patcher) write(w io.Writer, parts []rename) error {
	out := bufio.NewWriter(w)
	for _, part := range parts {
		before, after, done, err := p.sides(part.from, part.to)
		if err == nil {
			err = gitdata.FileDiff{
				From: p.stage.display(part.from.At), To: p.stage.display(part.to.At), Similarity: part.percent, Readable: p.readable,
			}.Write(out, before, after)
		}
		if done(); err != nil {
			return fmt.Errorf("write the patch for %q: %w", part.to.At.Rel, err)
		}
	}
	return out.Flush()
}

// sides reads the base of from and the staged side of to. The content stays open until done, which is never nil.
func (p patcher) sides(from, to *entry) (before, after gitdata.Side, done func(), err error) {
	if after, done, err = p.after(to); err == nil {
		before, err = p.before(from)
	}
	return before, after, done, err
}

func (p patcher) after(e *entry) (side gitdata.Side, done func(), err error) {
	side, done = p.side(e.New), func() {}
	if side.Size = e.New.Size; e.New.Type != typeFile {
		return side, done, nil
	}
	f, err := p.staged[e.At.Tree].Open(e.At.Rel)
	if err != nil {
		return side, done, err
	}
	err = p.read(&side, f, e.New.Size)
	return side, func() { f.Close() }, err
}

// side fills in all but a file's content.
func (p patcher) side(n node) gitdata.Side {
	switch {
	case n.Type == typeLink:
		id := p.format.NewHash("blob", int64(len(n.Target)))
		id.Write([]byte(n.Target))
		return gitdata.Side{Mode: gitdata.ModeLink, ID: hex.EncodeToString(id.Sum(nil)), Text: n.Target, IsText: true}
	case n.Type != typeFile:
		return gitdata.Side{ID: p.repeatedID("0"), IsText: true}
	case n.Mode&0o100 != 0:
		return gitdata.Side{Mode: gitdata.ModeExecutable, ID: p.repeatedID("0")}
	}
	return gitdata.Side{Mode: gitdata.ModeFile, ID: p.repeatedID("0")}
}

func (p patcher) repeatedID(digit string) string { return strings.Repeat(digit, 2*int(p.format)) }

func (p patcher) before(e *entry) (gitdata.Side, error) {
	side := p.side(e.Base)
	if side.Size = e.Base.Size; e.BaseID != "" {
		side.ID = e.BaseID
	}
	if !e.Text.Kept {
		return side, nil
	}
	text := make([]byte, e.Text.Size)
	_, err := p.base.ReadAt(text, e.Text.Offset)
	side.Text, side.IsText = string(text), true
	return side, err
}

func (p patcher) read(side *gitdata.Side, f *os.File, size int64) error {
	if size > maxPatchSize {
		side.ID = p.repeatedID("f")
		return nil
	}
	id := p.format.NewHash("blob", size)
	var text bytes.Buffer
	to := io.Writer(id)
	if size <= maxTextSize {
		to = io.MultiWriter(id, &text)
	}
	if _, err := io.CopyN(to, f, size); err != nil {
		return err
	}
	side.ID, side.Content = hex.EncodeToString(id.Sum(nil)), io.NewSectionReader(f, 0, size)
	side.Text, side.IsText = text.String(), size <= maxTextSize && isText(text.Bytes())
	return nil
}
