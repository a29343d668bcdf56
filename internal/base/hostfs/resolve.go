package hostfs

import (
	"os"
	"path"
	"strings"
)

// ResolveIn follows the links in a slash-separated path, as far as it exists, as a process would whose root is the folder root.
// The result is clean and absolute, and starts at that folder. It reports false if there are too many links.
func ResolveIn(root, name string) (real string, ok bool) {
	const maxSteps = 1024
	real = "/"
	for range maxSteps {
		var element string
		element, name, _ = strings.Cut(strings.TrimLeft(name, "/"), "/")
		if element == "" {
			return real, true
		}
		next := path.Join(real, element)
		target, err := os.Readlink(root + next)
		if err != nil {
			real = next
			continue
		}
		name = target + "/" + name
		if path.IsAbs(target) {
			real = "/"
		}
	}
	return "", false
}
