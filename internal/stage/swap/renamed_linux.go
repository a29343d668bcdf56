package swap

import (
	"os"
	"path"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// followRenames gives each new path the owner and attributes of the removed one that it
// was renamed from. Without its ACL, a file's mode would open it to its whole group.
func (j *Journal) followRenames() {
	type key struct {
		digest content.Digest
		name   string
	}
	removed, sources, matters := map[string]*Step{}, map[key]*Step{}, false
	for i := range j.Steps {
		if s := &j.Steps[i]; s.Had != nil && !s.After.Exists() {
			removed[s.Path] = s
			matters = matters || len(s.Had.Extended) > 0 || int(s.Had.UID) != os.Geteuid() || int(s.Had.GID) != os.Getegid()
			if s.Before.Readable() {
				sources[key{s.Before.Digest, path.Base(s.Path)}], sources[key{digest: s.Before.Digest}] = s, s
			}
		}
	}
	if !matters {
		return
	}
	// A file is known by its content, a folder by its files, and what was edited too by its name in that folder.
	from := map[string]string{}
	for _, s := range j.Steps {
		source := sources[key{s.After.Digest, path.Base(s.Path)}]
		if source == nil && s.After.Size > 0 {
			source = sources[key{digest: s.After.Digest}]
		}
		if source == nil || s.Before.Exists() {
			continue
		}
		for to, old := s.Path, source.Path; removed[old] != nil && to != "" && from[to] == ""; to, old = fstree.Parent(to), fstree.Parent(old) {
			from[to] = old
		}
	}
	for i := range j.Steps {
		s := &j.Steps[i]
		if dir, name := fstree.Split(s.Path); from[s.Path] == "" && from[dir] != "" {
			from[s.Path] = fstree.Join(from[dir], name)
		}
		if source := removed[from[s.Path]]; source != nil && s.Gets == nil && !s.Before.Exists() && source.Before.Type == s.After.Type {
			s.Gets = source.Had
		}
	}
}
