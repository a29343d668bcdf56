package ignore

import (
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

func (f *Folder) inTree(path string) string {
	return fstree.Below(f.tree.source.Forest.Abs(path), f.tree.top)
}

// Cached returns the stat data that git's index has for a path in f, or the zero value.
func (f *Folder) Cached(path string) gitstate.Stat { return f.tree.cached()[f.inTree(path)] }

// Staged returns the content that git's index has for a path in f, or nil.
func (f *Folder) Staged(path string) []byte {
	files := gitstate.IndexFiles(f.tree.entries()["index/"+f.inTree(path)])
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

func (s *Source) cachedIn(gitDir string) map[string]gitstate.Stat {
	if gitDir == "" {
		return nil
	}
	stats := map[string]gitstate.Stat{}
	data, _ := s.read(gitDir + "/index")
	gitstate.RefreshIndex(data, s.formatOf(gitDir), func(path []byte, cached gitstate.Stat) (gitstate.Stat, bool) {
		stats[string(path)] = cached
		return cached, false
	})
	return stats
}

func (s *Source) entriesIn(gitDir string) gitstate.Facts {
	if gitDir == "" {
		return nil
	}
	entries, _ := gitstate.ReadIndex(indexDir{s, gitDir}, s.formatOf(gitDir))
	return entries
}
