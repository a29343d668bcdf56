package layout

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// Within reports whether path is dir or lies below it. Both must be clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Follow resolves an absolute path as far as it exists, and returns the links
// on the way, which the sandbox needs for the path to work there too.
func Follow(path string) (real string, links []sandbox.Link) {
	const maxLinks = 40
	real = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(real, name)
		if name == "" || name == "." || name == ".." || len(links) == maxLinks {
			real = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			real = next
			continue
		}
		links = append(links, sandbox.Link{Path: next, Target: target})
		rest = target + "/" + rest
		if filepath.IsAbs(target) {
			real = "/"
		}
	}
	return real, links
}

func exists(elements ...string) bool { return hostfs.Exists(filepath.Join(elements...)) }
