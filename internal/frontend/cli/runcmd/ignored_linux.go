package runcmd

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

// namedInFolder is how many ignored changes of one folder are named before they are only counted.
const namedInFolder = 3

func splitIgnored(d diff.Notes, changes []stage.Change) (plain, ignored []stage.Change) {
	if len(d.Ignored) == 0 {
		return changes, nil
	}
	for _, c := range changes {
		if d.Ignored[c.Path] == "" {
			plain = append(plain, c)
		} else {
			ignored = append(ignored, c)
		}
	}
	return plain, ignored
}

// printIgnored gives a line to each ignored folder, and to the ignored files of each other folder.
func printIgnored(out io.Writer, d diff.Notes, ignored []stage.Change, most int) {
	var names []string
	groups := map[string][]stage.Change{}
	for _, c := range ignored {
		name := d.Ignored[c.Path] + "/"
		if d.Ignored[c.Path] == c.Path && !c.Dir {
			name = path.Join(path.Dir(c.Path), "*")
		}
		if groups[name] == nil {
			names = append(names, name)
		}
		groups[name] = append(groups[name], c)
	}
	for i, name := range names {
		if i == most {
			fmt.Fprintf(out, "  and ignored changes in %s\n", invoke.Count(len(names)-most, "more folder"))
			return
		}
		group := groups[name]
		if len(group) <= namedInFolder && path.Base(name) == "*" {
			var paths []string
			for _, c := range group {
				paths = append(paths, c.Path)
			}
			name = strings.Join(paths, ", ")
		} else if name == "*" {
			name = "files at the top"
		}
		fmt.Fprintf(out, "  %-8s  %s  (%s)\n", "ignored", invoke.Escape(name), sumUp(group))
	}
}

func sumUp(changes []stage.Change) string {
	var size int64
	held := 0
	for _, c := range changes {
		size += c.Size
		if c.Held && !c.Applied {
			held++
		}
	}
	text := countKinds(changes) + ", " + byteSize(size)
	if held > 0 {
		text += fmt.Sprintf("; %d held", held)
	} else if !slices.ContainsFunc(changes, func(c stage.Change) bool { return !c.Applied }) {
		text += "; applied"
	}
	return text
}

func byteSize(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	size, units := float64(bytes)/1024, "KMGT"
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}
