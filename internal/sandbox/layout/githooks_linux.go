package layout

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// addLinkedHooks deals with the repository's hooks that are links to what the run lacks. Git would pass over them.
func (g *gitTaker) addLinkedHooks(common string) {
	l, own := g.l, common+"/hooks"
	value, _ := g.config.Last("core.hookspath")
	dir, named := g.env.ExpandPath(value, l.in.Workspace)
	if !named {
		dir = own
	} else if !Within(dir, l.in.Workspace) { // bring has dealt with it
		return
	}
	entries, _ := os.ReadDir(dir)
	folder, _ := Follow(dir)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSymlink && folder == dir || strings.Contains(entry.Name(), ".") {
			continue
		}
		real, links := Follow(filepath.Join(dir, entry.Name()))
		info, err := os.Stat(real)
		if err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		// A run's change among the git folder's own hooks waits for consent, unless the workspace is live.
		if l.in.Contract.Files.Workspace != contract.Live {
			links = slices.DeleteFunc(links, func(link sandbox.Link) bool { return Within(link.Path, own) })
		}
		if !l.throughWritable(real, links) && l.forbidden(real) == "" {
			l.addLinks(links)
			if _, added := l.show(real, "a git hook links to it", true); added {
				l.withholdIn(real)
			}
		}
		if !l.shows(real) && !Within(real, common) {
			l.lack(real, "git would skip the hook "+entry.Name()+", a link to a file that the run lacks", true)
		}
	}
}
