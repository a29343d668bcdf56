package landlock

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
)

// filledName holds the time of the record that lies beside a view, which is written whenever that gains a file.
const filledName = ".cordon-filled"

// fillCache stands in for a layer over a view of the host's packages. The view has hard links to
// the host's files, so it is copied: into the private home if it belongs there, or else beside the layer.
func (v *view) fillCache(m sandbox.Mount) (err error) {
	var top string
	name := "."
	if home := places.Covering(v.root.Mounts, m.Target); home != nil && home.Private {
		top, name = home.Source, strings.TrimPrefix(m.Target, home.Target+"/")
	} else if top, err = filepath.EvalSymlinks(m.Layer); err != nil {
		return err
	} else {
		top += "/copy"
		if err := os.MkdirAll(top, 0o700); err != nil {
			return err
		}
		v.root.Mounts = append(v.root.Mounts, sandbox.Mount{Source: top, Target: m.Target, Access: sandbox.Writable, Ours: true})
	}
	record, err := os.Stat(m.Source + ".json")
	if err != nil { // nothing is shared
		return nil
	}
	root, err := os.OpenRoot(top) // workloads write there
	if err != nil {
		return err
	}
	defer root.Close()
	if info, err := root.Lstat(name + "/" + filledName); err == nil && info.ModTime().Equal(record.ModTime()) {
		return nil
	}
	err = fs.WalkDir(os.DirFS(m.Source), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return bring(root, filepath.Join(name, path), filepath.Join(m.Source, path), entry)
	})
	if err != nil {
		return fmt.Errorf("copy the host's packages: %w", err)
	}
	return replace(root, name+"/"+filledName, strings.NewReader(""), record)
}

// bring copies an entry, unless the cache has one that is no older.
func bring(root *os.Root, to, from string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	} else if old, err := root.Lstat(to); err == nil && (!old.Mode().IsRegular() || !old.ModTime().Before(info.ModTime())) {
		return nil
	} else if entry.IsDir() {
		return root.MkdirAll(to, 0o755)
	} else if target, err := os.Readlink(from); err == nil {
		return root.Symlink(target, to)
	}
	content, err := os.Open(from)
	if err != nil {
		return err
	}
	defer content.Close()
	return replace(root, to, content, info)
}

// replace is safe while another run uses the cache.
func replace(root *os.Root, name string, content io.Reader, like fs.FileInfo) error {
	temporary := filepath.Join(filepath.Dir(name), ".cordon-"+rand.Text())
	file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, like.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close(), root.Chtimes(temporary, like.ModTime(), like.ModTime())); err != nil {
		return errors.Join(err, root.Remove(temporary))
	}
	return root.Rename(temporary, name)
}
