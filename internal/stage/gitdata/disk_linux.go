package gitdata

import "github.com/cordon-run/cordon/internal/stage/fstree"

// DiskFolder opens an objects directory. If that cannot be done, it has no objects.
func DiskFolder(dir string) (folder Folder, done func()) {
	root, err := fstree.Open(dir, 0)
	if err != nil {
		return Folder{Open: func(string) (Blob, error) { return nil, err }}, func() {}
	}
	folder.Packs, _ = root.Names("pack")
	folder.Open = func(name string) (Blob, error) {
		f, err := root.Open(name)
		if err != nil {
			return nil, err
		}
		return FileBlob(f), nil
	}
	return folder, root.Close
}
