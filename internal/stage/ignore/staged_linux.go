package ignore

import (
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

func (f *Folder) inTree(path string) string {
	return fstree.Below(f.tree.source.Forest.Abs(path), f.tree.top)
}

// Cached returns the stat data that git's index has for a path in f, or the zero value.
func (f *Folder) Cached(path string) gitdata.Stat { return f.tree.cached()[f.inTree(path)] }

// Staged returns the content that git's index has for a path in f, or nil.
func (f *Folder) Staged(path string) []byte {
	files := gitdata.IndexFiles(f.tree.entries()["index/"+f.inTree(path)])
	if len(files) == 0 {
		return nil
	}
	s := f.tree.source
	folder, done := gitdata.DiskFolder(s.commonDir(f.tree.indexed) + "/objects")
	defer done()
	const budget = 256 << 20 // of inflated bytes, with the bases of deltas
	objects := gitdata.NewStore(s.formatOf(f.tree.indexed), budget, folder)
	defer objects.Close()
	content, _ := objects.Content(files[0].ID)
	return content
}

func (s *Source) formatOf(gitDir string) gitdata.Format {
	config, _ := s.read(s.commonDir(gitDir) + "/config")
	return gitdata.FormatOf(config)
}

func (s *Source) cachedIn(gitDir string) map[string]gitdata.Stat {
	if gitDir == "" {
		return nil
	}
	stats := map[string]gitdata.Stat{}
	data, _ := s.read(gitDir + "/index")
	gitdata.RefreshIndex(data, s.formatOf(gitDir), func(path []byte, cached gitdata.Stat) (gitdata.Stat, bool) {
		stats[string(path)] = cached
		return cached, false
	})
	return stats
}

func (s *Source) entriesIn(gitDir string) gitdata.Facts {
	if gitDir == "" {
		return nil
	}
	entries, _ := gitdata.ReadIndex(indexDir{s, gitDir}, s.formatOf(gitDir))
	return entries
}
