package snapshot

import (
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// Search looks for credentials as Take does, for those who show the workspace's own files. It stores
// no content, and returns by path that of each file with stand-ins.
func (p *Project) Search(o Options) (map[string][]byte, error) {
	alone, err := lock(p.path(viewsDir), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer fstree.Unlock(alone)
	root, err := p.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	last, found := p.readIndex(searchFile), map[string][]byte{}
	s, err := p.read(root, last, &hostReader{Options: o, credentials: &credentialReader{shown: found}})
	if err != nil {
		return nil, err
	}
	if last.has(s) {
		return found, nil
	}
	return found, p.writeIndex(searchFile, s)
}

// SearchFile is Search for one path. It returns nil if the file needs no stand-ins.
func (p *Project) SearchFile(c Credentials, path string) ([]byte, error) {
	c.Links = p.readIndex(searchFile).searched.links
	root, err := p.Host.Open(0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	e, err := manifest.Stat(root, path)
	if err != nil || e.Type != manifest.File {
		return nil, err
	}
	reader := credentialReader{Credentials: c, now: newSearched(""), shown: map[string][]byte{}}
	if in := p.folderAt(root, fstree.Parent(path)); reader.searches(in, &e) {
		_, err = reader.conceal(root, in, &e)
	}
	if fstree.Absent(err) {
		return nil, nil
	}
	return reader.shown[path], err
}

func (p *Project) folderAt(root *fstree.Root, dir string) hostFolder {
	var outer hostFolder
	if dir == "" {
		outer.rules = hostRules(p.Host).Top()
	} else {
		outer = p.folderAt(root, fstree.Parent(dir))
	}
	return outer.enter(dir, func(name string) bool { return root.Exists(fstree.Join(dir, name)) })
}
