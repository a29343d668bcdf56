package stage

import (
	"bytes"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// maxMovedText is the largest file in which the copy's path is looked for.
const maxMovedText = 16 << 20

// restorePaths is for a run that saw the copy at its own path. Links and text that name that would lead
// the user's tools into a folder which later runs write and gc removes, so they are given the workspace's.
func (c *capture) restorePaths() error {
	if !c.view.Moved() {
		return nil
	}
	var pairs []string
	for i, dir := range c.view.Copy.Dirs() {
		real, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return err
		}
		pairs = append(pairs, real, c.was.Of.Project.Host.Dirs()[i])
	}
	restore := strings.NewReplacer(pairs...).Replace
	for _, change := range c.changes {
		now, prior := change.New, c.was.ByPath[change.Path]
		switch {
		case now.Same(change.Start) || prior != nil && now.Same(prior.New):
		case now.Type == manifest.Link:
			change.New.Target = restore(now.Target)
		case now.Readable() && now.Size <= maxMovedText:
			data, err := c.was.Read(now, maxMovedText)
			if err != nil {
				return err
			} else if bytes.IndexByte(data, 0) >= 0 { // its offsets would be wrong
				continue
			}
			if restored := restore(string(data)); restored != string(data) {
				if change.New, err = c.was.Put([]byte(restored), now.Mode); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
