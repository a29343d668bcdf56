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

// WritePatch writes every change outside git directories, held and applied ones
// too, as a patch that git apply takes. A patch cannot express empty folders,
// hard links, or any permission but the owner's execute bit. Changes that are
// barred for a secret are left out.
func (s *Stage) WritePatch(w io.Writer) error {
	return s.writePatch(w, func(e *entry) bool { return e.Role == roleWork && e.At.Tree == 0 })
}

// WriteHeldPatch writes the held changes alone, those in git directories too.
// It is for reading: git apply refuses a path in a git directory.
func (s *Stage) WriteHeldPatch(w io.Writer) error {
	return s.writePatch(w, func(e *entry) bool { return e.Held != "" })
}

func (s *Stage) writePatch(w io.Writer, include func(*entry) bool) error {
	m, err := s.captured()
	if err != nil || len(m.Entries) == 0 {
		return err
	}
	staged, err := openRoots(s.stagedDirs())
	if err != nil {
		return err
	}
	defer staged.close()
	base, err := os.Open(s.path(baseFile))
	if err != nil {
		return err
	}
	defer base.Close()
	out := bufio.NewWriter(w)
	p := patcher{out, m.Format, staged, base}
	for _, e := range m.Entries {
		if !e.Base.same(e.New) && include(e) && e.Secret == "" {
			if err := p.write(e, s.display(e.At)); err != nil {
				return fmt.Errorf("write the patch for %q: %w", e.At.Rel, err)
			}
		}
	}
	return out.Flush()
}

type patcher struct {
	out    io.Writer
	format gitdata.Format
	staged roots
	base   *os.File
}

func (p patcher) write(e *entry, path string) error {
	before, err := p.before(e)
	if err != nil {
		return err
	}
	after := p.side(e.New)
	if e.New.Type == typeFile {
		f, err := p.staged[e.At.Tree].Open(e.At.Rel)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := p.read(&after, f, e.New.Size); err != nil {
			return err
		}
	}
	return gitdata.WriteDiff(p.out, path, before, after)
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
	if e.BaseID != "" {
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
