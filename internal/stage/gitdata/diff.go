package gitdata

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// The modes that a patch can carry.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
)

// Side is a file before or after a change. Mode is 0, and ID all zeros, where there is none.
type Side struct {
	Mode    uint32
	ID      string
	Size    int64
	IsText  bool
	Text    string
	Content *io.SectionReader // of the new side, for a binary patch; if nil, the change is only named
}

// A FileDiff is one file's part of a patch.
type FileDiff struct {
	From, To   string // equal, unless it is renamed
	Similarity int    // of a rename, in percent
	Readable   bool   // give a binary change one line, which git apply does not take
}

// Write writes it as git does.
func (d FileDiff) Write(w io.Writer, a, b Side) error {
	if a.Mode != 0 && b.Mode != 0 && (a.Mode == ModeLink) != (b.Mode == ModeLink) {
		none := Side{ID: strings.Repeat("0", len(a.ID)), IsText: true}
		return errors.Join(d.Write(w, a, none), d.Write(w, none, b))
	}
	if a.Mode == b.Mode && a.ID == b.ID && d.From == d.To {
		return nil
	}
	out := bufio.NewWriter(w)
	from, to := quote("a/"+d.From), quote("b/"+d.To)
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	mode := ""
	switch {
	case a.Mode == 0:
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %o\n", b.Mode)
	case b.Mode == 0:
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %o\n", a.Mode)
	case a.Mode != b.Mode:
		fmt.Fprintf(out, "old mode %o\nnew mode %o\n", a.Mode, b.Mode)
	default:
		mode = fmt.Sprintf(" %o", a.Mode)
	}
	if d.From != d.To {
		fmt.Fprintf(out, "similarity index %d%%\nrename from %s\nrename to %s\n", d.Similarity, quote(d.From), quote(d.To))
	}
	if a.ID == b.ID {
		return out.Flush()
	}
	if d.Readable && (!a.IsText || !b.IsText) {
		fmt.Fprintf(out, "Binary file: %d -> %d bytes\n", a.Size, b.Size)
		return out.Flush()
	} else if d.Readable {
		a.ID, b.ID = fmt.Sprintf("%.10s", a.ID), fmt.Sprintf("%.10s", b.ID)
	}
	fmt.Fprintf(out, "index %s..%s%s\n", a.ID, b.ID, mode)
	return errors.Join(writeBody(out, from, to, a, b), out.Flush())
}

func writeBody(out *bufio.Writer, from, to string, a, b Side) error {
	switch {
	case a.IsText && b.IsText:
		text, err := udiff.ToUnified(label(from), label(to), a.Text, udiff.Lines(a.Text, b.Text), udiff.DefaultContextLines)
		fmt.Fprint(out, text)
		return err
	case b.Mode == 0:
		return writeLiteral(out, strings.NewReader(""), 0)
	case b.Content != nil:
		return writeLiteral(out, b.Content, b.Content.Size())
	}
	fmt.Fprintf(out, "Binary files %s and %s differ\n", from, to)
	return nil
}

// CountLines returns how many lines the patch from a to b adds and removes.
func CountLines(a, b string) (added, removed int) {
	diff, _ := udiff.ToUnifiedDiff("", "", a, udiff.Lines(a, b), 0)
	for _, hunk := range diff.Hunks {
		for _, line := range hunk.Lines {
			switch line.Kind {
			case udiff.Insert:
				added++
			case udiff.Delete:
				removed++
			}
		}
	}
	return added, removed
}

// label ends a name that has a space with a tab, so that no part of it is taken for a date.
func label(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			b.WriteString(`\` + string(c))
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) && !strings.HasSuffix(name, " ") {
		return name
	}
	return `"` + b.String() + `"`
}

func writeLiteral(out *bufio.Writer, content io.Reader, size int64) error {
	fmt.Fprintf(out, "GIT binary patch\nliteral %d\n", size)
	lines := &base85Writer{out: out}
	z := zlib.NewWriter(lines)
	_, err := io.Copy(z, content)
	err = errors.Join(err, z.Close(), lines.flush())
	return errors.Join(err, out.WriteByte('\n'))
}

const (
	base85Digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	lineBytes    = 52
)

// base85Writer writes lines of up to 52 bytes, each led by a letter that gives its length.
type base85Writer struct {
	out  io.Writer
	line [lineBytes]byte
	n    int
}

func (w *base85Writer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := copy(w.line[w.n:], rest)
		rest, w.n = rest[n:], w.n+n
		if w.n == lineBytes {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (w *base85Writer) flush() error {
	if w.n == 0 {
		return nil
	}
	text := append(make([]byte, 0, 68), base85Digits[9+w.n])
	for i := 0; i < w.n; i += 4 {
		var group [5]byte
		for v, j := binary.BigEndian.Uint32(w.line[i:]), 4; j >= 0; v, j = v/85, j-1 {
			group[j] = base85Digits[v%85]
		}
		text = append(text, group[:]...)
	}
	w.line, w.n = [lineBytes]byte{}, 0
	_, err := w.out.Write(append(text, '\n'))
	return err
}
