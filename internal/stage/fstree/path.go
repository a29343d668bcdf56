package fstree

import (
	"cmp"
	"strings"
)

// Join joins two relative paths, either of which may be "".
func Join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

// Split returns the folder and the last element of a relative path.
func Split(rel string) (dir, name string) {
	i := strings.LastIndexByte(rel, '/')
	return rel[:max(i, 0)], rel[i+1:]
}

// Parent returns the folder that holds rel.
func Parent(rel string) string {
	dir, _ := Split(rel)
	return dir
}

// Within reports whether path is dir or lies below it. Everything is within "".
func Within(path, dir string) bool {
	return dir == "" || strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/' || dir == "/")
}

// Below returns the part of path under dir, or all of a path that is not within it.
func Below(path, dir string) string {
	if !Within(path, dir) {
		return path
	}
	return strings.TrimPrefix(path[len(dir):], "/")
}

// Compare orders paths so that each folder is followed directly by its contents.
func Compare(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}
