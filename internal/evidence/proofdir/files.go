package proofdir

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A BrokenError says which binding of a proof does not hold.
type BrokenError struct {
	Binding string // a file's name, or a part such as "receipt"
	Reason  string
}

func (e *BrokenError) Error() string { return e.Binding + ": " + e.Reason }

func broken(binding, format string, args ...any) error {
	return &BrokenError{binding, fmt.Sprintf(format, args...)}
}

// files reads a proof's folder. Each read is checked against the statement,
// so a file that changes meanwhile cannot be seen in two forms.
type files struct {
	fsys  fs.FS
	bound map[string]string // digests by name
}

func (f files) open(name string) (fs.File, error) {
	info, err := fs.Lstat(f.fsys, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, broken(name, "the file is missing")
	} else if err != nil {
		return nil, broken(name, "%v", err)
	} else if !info.Mode().IsRegular() {
		return nil, broken(name, "it is not a regular file")
	}
	file, err := f.fsys.Open(name)
	if err != nil {
		return nil, broken(name, "%v", err)
	}
	return file, nil
}

// unbound reads a file that carries its own signature.
func (f files) unbound(name string, limit int) ([]byte, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tooLarge := broken(name, "it is over the size limit of %d bytes", limit)
	if info, err := file.Stat(); err == nil && info.Size() > int64(limit) {
		return nil, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, broken(name, "%v", err)
	} else if len(data) > limit {
		return nil, tooLarge
	}
	return data, nil
}

func (f files) read(name string, limit int) ([]byte, error) {
	if f.bound[name] == "" {
		return nil, broken(name, "the statement does not bind it")
	}
	data, err := f.unbound(name, limit)
	if err != nil {
		return nil, err
	}
	return data, f.compare(name, proof.Digest(data))
}

func (f files) compare(name, digest string) error {
	if digest != f.bound[name] {
		return broken(name, "its digest is not the one in the signed statement")
	}
	return nil
}

func (f files) attachment(binding, digest string, limit int) ([]byte, error) {
	if !proof.IsDigest(digest) || f.bound[attachmentFile(digest)] != digest {
		return nil, broken(binding, "the log refers to %.80q, which is not attached", digest)
	}
	return f.read(attachmentFile(digest), limit)
}

// expect checks that the statement binds exactly these names.
func (f files) expect(names []string) error {
	extra := maps.Clone(f.bound)
	for _, name := range names {
		if extra[name] == "" {
			return broken(name, "the statement does not bind it")
		}
		delete(extra, name)
	}
	if len(extra) > 0 {
		return broken(slices.Min(slices.Collect(maps.Keys(extra))), "the statement binds it, but the log does not call for it")
	}
	return nil
}

// inventory refuses whatever is in the folder besides the bound files and
// others. The folder of a run within a period is left to that run's statement.
func (f files) inventory(others ...string) error {
	wanted := map[string]bool{} // true for a folder
	for _, name := range slices.AppendSeq(others, maps.Keys(f.bound)) {
		wanted[name] = false
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			wanted[dir] = true
		}
	}
	wanted["."] = true
	return fs.WalkDir(f.fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		switch dir, ok := wanted[name]; {
		case err != nil:
			return broken(name, "%v", err)
		case !ok:
			return broken(name, "it was added: the statement does not bind it")
		case dir && !entry.IsDir():
			return broken(name, "it is not a folder")
		case !dir && !entry.Type().IsRegular():
			return broken(name, "it is not a regular file")
		case dir && strings.HasPrefix(name, runFolder("")):
			return fs.SkipDir
		}
		return nil
	})
}

// events streams the log past v and visit, and checks that it extends each
// earlier checkpoint. Damage is reported before anything that visit makes of it.
func (f files) events(v *proof.Verifier, earlier []proof.Checkpoint, visit func([]byte) error) error {
	file, err := f.open(eventsFile)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	lines := bufio.NewScanner(io.TeeReader(file, sum))
	lines.Buffer(make([]byte, 64<<10), proof.MaxEventSize+1)
	lines.Split(splitLines)
	var objection error
	for lines.Scan() {
		if err := v.Add(lines.Bytes()); err != nil {
			return broken(eventsFile, "%v", err)
		}
		seq := v.Size()
		if seq > v.Checkpoint().Size {
			return broken(eventsFile, "events were added after the %d that the checkpoint covers", v.Checkpoint().Size)
		}
		if objection != nil {
			continue
		}
		if err := visit(lines.Bytes()); err != nil {
			objection = broken(eventsFile, "event %d: %v", seq, err)
		}
		for _, c := range earlier {
			if c.Size == seq && c.Root != v.Root() {
				objection = broken("earlier checkpoint", "the first %d events were rewritten since then", seq)
			}
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return broken(eventsFile, "event %d: %v", v.Size()+1, proof.ErrTooLarge)
	} else if err != nil {
		return broken(eventsFile, "event %d: %v", v.Size()+1, err)
	}
	if err := v.Finish(); err != nil {
		return broken(eventsFile, "%v", err)
	}
	if err := f.compare(eventsFile, proof.HashDigest(sum)); err != nil {
		return err
	}
	for _, c := range earlier {
		if c.Size > v.Checkpoint().Size {
			return broken("earlier checkpoint", "it covers %d events and the proof only %d: the log's tail is cut off, or the proof is the older one", c.Size, v.Checkpoint().Size)
		}
	}
	return objection
}

func splitLines(data []byte, atEnd bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		return i + 1, data[:i], nil
	}
	if atEnd && len(data) > 0 {
		return 0, nil, errors.New("the log's tail is cut off within a line")
	}
	return 0, nil, nil
}
