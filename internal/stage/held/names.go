package held

import (
	"strings"
)

// AtTop returns those of names, the entries of a workspace's own folder, that
// the built-in list covers, and the built-in paths that lie just below them.
func (r *Rules) AtTop(names []string) (paths []string) {
	for _, name := range names {
		if r.names[Fold(name)] != "" {
			paths = append(paths, name)
			continue
		}
		for _, row := range builtin {
			if rest, ok := strings.CutPrefix(row.name, Fold(name)+"/"); ok {
				paths = append(paths, name+"/"+rest)
			}
		}
	}
	return paths
}
