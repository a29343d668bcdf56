package initproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// mountOmitting shows a read-only folder without some of its entries. An overlay with whiteouts
// does that in one mount, and holds when the host replaces an omitted file, as a cover would not.
func (b *box) mountOmitting(s source) error {
	t := &b.tree
	if err := restrict(s.tree, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	dir, err := t.park(s.tree)
	if err != nil {
		return err
	}
	frame, whiteouts := t.scratchPath(), t.scratchPath()
	err = errors.Join(unix.Mkdir(frame, 0o755), unix.Mkdir(whiteouts, 0o755), b.outlineNested(s, frame))
	if err != nil {
		return err
	}
	for _, name := range s.Omit {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(whiteouts+"/"+name), 0o755), unix.Mknod(whiteouts+"/"+name, unix.S_IFCHR, 0))
	}
	var merged string
	if err == nil {
		merged, err = t.overlay(fmt.Sprintf("userxattr,lowerdir=%s:%s:%s", frame, whiteouts, dir))
	}
	if err == nil {
		return t.bind(merged, s.Target, unix.MOUNT_ATTR_RDONLY)
	}
	return b.mountEntries(s, dir, frame)
}

// outlineNested makes in frame the places of other mounts and links that lie in omitted entries.
func (b *box) outlineNested(s source, frame string) (err error) {
	place := func(path string) (string, bool) {
		rest, inside := strings.CutPrefix(path, s.Target+"/")
		omitted := slices.ContainsFunc(s.Omit, func(name string) bool { return strings.HasPrefix(rest+"/", name+"/") })
		to := filepath.Join(frame, rest)
		return to, inside && omitted && os.MkdirAll(filepath.Dir(to), 0o755) == nil
	}
	for _, other := range b.tree.sources {
		to, nested := place(other.Target) // it sorts after s, so it is still open
		if nested && isDir(other.tree) {
			err = errors.Join(err, os.MkdirAll(to, 0o755))
		} else if nested {
			err = errors.Join(err, os.WriteFile(to, nil, 0o644))
		}
	}
	for _, link := range b.Setup.Root.Links {
		if to, nested := place(link.Path); nested {
			_ = unix.Symlink(link.Target, to) // if it is needed and missing, making the links says so
		}
	}
	return err
}

// mountEntries is for a host that refuses the overlay: it mounts each entry that is kept.
func (b *box) mountEntries(s source, dir, frame string) error {
	entries, err := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return slices.Contains(s.Omit, entry.Name()) })
	for _, entry := range entries {
		if _, absent := os.Lstat(frame + "/" + entry.Name()); absent != nil { // else it leads to a nested mount
			err = errors.Join(err, outline(dir+"/"+entry.Name(), frame+"/"+entry.Name()))
		}
	}
	if err != nil {
		return err
	}
	if err := b.tree.bind(frame, s.Target, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() && !entry.Type().IsRegular() {
			continue
		}
		part := source{layer: -1}
		part.Source, part.Target = dir+"/"+entry.Name(), s.Target+"/"+entry.Name()
		if part, err = b.openSource(part.Mount, false); err != nil {
			return err
		}
		for _, name := range s.Omit {
			if rest, ok := strings.CutPrefix(name, entry.Name()+"/"); ok {
				part.Omit = append(part.Omit, rest)
			}
		}
		if len(part.Omit) > 0 {
			err = b.mountOmitting(part)
		} else {
			err = b.mountReadOnly(part)
		}
		_ = unix.Close(part.tree)
		if err != nil {
			return err
		}
	}
	return nil
}
