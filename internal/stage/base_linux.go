package stage

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/held"
)

const (
	maxTextSize  = 8 << 20 // a larger file is patched as binary
	maxPatchSize = 1 << 30 // git apply takes no more, so a larger file is only named
)

func isText(data []byte) bool { return bytes.IndexByte(data, 0) < 0 && utf8.Valid(data) }

// baseWriter appends to the base file.
type baseWriter struct {
	*bufio.Writer
	offset int64
}

func (w *baseWriter) add(text []byte) (span, error) {
	at := span{true, w.offset, int64(len(text))}
	w.offset += at.Size
	_, err := w.Write(text)
	return at, err
}

func (s *Stage) appendBases(write func(*baseWriter) error) error {
	f, err := os.OpenFile(s.path(baseFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	out := &baseWriter{Writer: bufio.NewWriter(f)}
	if out.offset, err = f.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	return errors.Join(write(out), out.Flush(), f.Sync())
}

// kept reads from the base file.
func (s *Stage) kept(at span) (text []byte, ok bool) {
	f, err := os.Open(s.path(baseFile))
	if err != nil {
		return nil, false
	}
	defer f.Close()
	text = make([]byte, at.Size)
	_, err = f.ReadAt(text, at.Offset)
	return text, at.Kept && err == nil
}

// keepBases records the host's side of each new change, so that the patch
// stays the same whatever the user does later. A binary patch needs only an id.
func (c *capture) keepBases() error {
	c.next.Format = c.stage.format()
	return c.stage.appendBases(func(out *baseWriter) error {
		for _, e := range c.next.Entries {
			if c.prior[e.At] == nil && e.Base.Type == typeFile {
				if err := errors.Join(c.keepBase(e, out), c.keepStart(e, out)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// keepApplied records the applied files of a run that goes on, since its next changes begin from them.
func (s *Stage) keepApplied(entries []*entry) error {
	rules, err := held.New(nil, s.setup.Hide)
	if err != nil {
		return err
	}
	added := 0
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool {
		switch {
		case e.Done == nil || e.Done.Text.Kept || e.pending() || e.New.Type != typeFile || e.Secret != "":
			return true
		case e.Role != roleWork:
			return e.Role != roleIndex
		case e.New.Size > maxTextSize || rules.Hidden(e.At.Rel):
			return true
		case e.Base.exists():
			return false
		case e.New.Size > maxKeptSize || slices.ContainsFunc(strings.Split(e.At.Rel, "/"), isBulky):
			return true
		}
		added++
		return added > maxKeptFiles
	})
	if len(entries) == 0 {
		return nil
	}
	staged, err := openRoots(s.stagedDirs())
	if err != nil {
		return err
	}
	defer staged.close()
	return s.appendBases(func(out *baseWriter) (err error) {
		for _, e := range entries {
			text, unread := staged[e.At.Tree].ReadFile(e.At.Rel, e.New.Size)
			if err == nil && unread == nil && (e.Role == roleIndex || isText(text)) {
				e.Done.Text, err = out.add(text)
			}
		}
		return err
	})
}

func (c *capture) keepBase(e *entry, out *baseWriter) error {
	host := c.hosts[e.At.Tree]
	err := e.Base.hash(host, e.At.Rel)
	if err == nil && (e.Role == roleWork || e.Held != "" || e.isReflog()) && e.Base.Size <= maxPatchSize {
		err = c.keepText(e, out)
	}
	if err != nil && !fstree.Absent(err) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	after, err := statNode(host, e.At.Rel)
	if !after.looksLike(e.Base) && e.Role != roleIndex {
		e.Stale = editedDuring
	}
	return err
}

func (c *capture) keepText(e *entry, out *baseWriter) error {
	f, err := c.hosts[e.At.Tree].Open(e.At.Rel)
	if err != nil {
		return err
	}
	defer f.Close()
	id := c.next.Format.NewHash("blob", e.Base.Size)
	var text bytes.Buffer
	to := io.Writer(id)
	keep := e.Base.Size <= maxTextSize && !c.rules.Hidden(e.At.Rel)
	if keep {
		to = io.MultiWriter(id, &text)
	}
	if _, err := io.Copy(to, io.LimitReader(f, e.Base.Size)); err != nil {
		return err
	}
	e.BaseID = hex.EncodeToString(id.Sum(nil))
	if keep && isText(text.Bytes()) && c.stage.values.in(text.Bytes()) == "" {
		e.Text, err = out.add(text.Bytes())
	}
	return err
}
