package diff

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A fileChange is a change with the two versions that a patch shows.
type fileChange struct {
	*stage.Entry
	from, to stage.Node
	pair     *rename // set by findRenames
}

// A patcher writes patches that git apply takes. A patch cannot express empty
// folders, hard links, or any permission but the owner's execute bit.
type patcher struct {
	*stage.Changeset
	format   gitdata.Format
	readable bool
}

// parts returns what a patch has for changes. A change in place has one at both ends.
func (p patcher) parts(changes []*fileChange) (parts []rename) {
	p.findRenames(changes)
	for _, c := range changes {
		if c.pair != nil && c.pair.to == c {
			parts = append(parts, *c.pair)
		} else if c.pair == nil && !c.from.Same(c.to) && (c.from.IsLeaf() || c.to.IsLeaf()) {
			parts = append(parts, rename{from: c, to: c})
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
				From: p.Of.Show(part.from.Path), To: p.Of.Show(part.to.Path), Similarity: part.percent, Readable: p.readable,
			}.Write(out, before, after)
		}
		done()
		if err != nil {
			return fmt.Errorf("write the patch for %q: %w", p.Of.Show(part.to.Path), err)
		}
	}
	return out.Flush()
}

// sides reads the old version of from and the new one of to. That stays open until done, which is never nil.
func (p patcher) sides(from, to *fileChange) (before, after gitdata.Side, done func(), err error) {
	before, done, err = p.side(from.Path, from.from)
	// A binary patch has none of the old content.
	done()
	if from.Conceal || from.from.Type == manifest.File && p.Of.IsHidden(from.Path) {
		before.Text, before.IsText = "", false
	}
	before.Content = nil
	if err != nil {
		return before, after, func() {}, err
	}
	after, done, err = p.side(to.Path, to.to)
	return before, after, done, err
}

func (p patcher) side(path string, n stage.Node) (side gitdata.Side, done func(), err error) {
	side, done = gitdata.Side{Mode: gitdata.ModeFile, Size: n.Size}, func() {}
	switch {
	case n.Type == manifest.Link:
		return gitdata.Side{Mode: gitdata.ModeLink, ID: stage.BlobID(p.format, []byte(n.Target)), Text: n.Target, IsText: true}, done, nil
	case n.Type != manifest.File:
		return gitdata.Side{ID: p.repeatedID("0"), IsText: true}, done, nil
	case n.Mode&0o100 != 0:
		side.Mode = gitdata.ModeExecutable
	}
	content, done, err := p.open(path, n)
	if content == nil {
		side.ID = fmt.Sprintf("%.*s", 2*int(p.format), n.Digest.String()) // it only needs to differ from the other side's
		return side, done, err
	}
	id := p.format.NewHash("blob", n.Size)
	var text bytes.Buffer
	to := io.Writer(id)
	if n.Size <= stage.MaxTextSize {
		to = io.MultiWriter(id, &text)
	}
	_, err = io.Copy(to, io.NewSectionReader(content, 0, n.Size))
	side.ID, side.Content = hex.EncodeToString(id.Sum(nil)), io.NewSectionReader(content, 0, n.Size)
	side.Text, side.IsText = text.String(), n.Size <= stage.MaxTextSize && safetext.IsText(text.Bytes())
	return side, done, err
}

// open returns nil for a file that is too large, or that was never stored and that the host no longer has.
func (p patcher) open(path string, n stage.Node) (content io.ReaderAt, done func(), err error) {
	if n.Size > stage.MaxPatchSize {
		return nil, func() {}, nil
	}
	blob, err := p.Store.Get(n.Digest)
	if err == nil {
		return blob, func() { blob.Close() }, nil
	} else if n.Readable() {
		return nil, func() {}, err
	}
	if f, err := p.Of.OpenOnHost(path); err == nil {
		if info, err := f.Stat(); err == nil && info.Size() == n.Size && info.ModTime().UnixNano() == n.Mtime {
			return f, func() { f.Close() }, nil
		}
		f.Close()
	}
	return nil, func() {}, nil
}

func (p patcher) repeatedID(digit string) string { return strings.Repeat(digit, 2*int(p.format)) }
