package stage

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/stage/fstree"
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

// keepBases records the host's side of each new change, so that the patch
// stays the same whatever the user does later. A binary patch needs only an id.
func (c *capture) keepBases() error {
	c.next.Format = c.stage.format()
	f, err := os.OpenFile(c.stage.path(baseFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	out := &baseWriter{Writer: bufio.NewWriter(f)}
	if out.offset, err = f.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	for _, e := range c.next.Entries {
		if c.prior[e.At] == nil && e.Base.Type == typeFile {
			if err := c.keepBase(e, out); err != nil {
				return err
			}
		}
	}
	return errors.Join(out.Flush(), f.Sync())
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
		e.Text = span{true, out.offset, int64(text.Len())}
		out.offset += e.Text.Size
		_, err = out.Write(text.Bytes())
	}
	return err
}
