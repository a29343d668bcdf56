package guest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// maxMatch is how much of a matching line is shown.
const maxMatch = 300

// walk gathers what visit returns for each entry, down to a depth, or with zero all the way.
func walk(ctx context.Context, top string, depth int, visit func(path string, e fs.DirEntry) ([]byte, error)) (text []byte, err error) {
	top = filepath.Clean(cmp.Or(top, "."))
	if hostfs.IsDir(top) {
		top = strings.TrimSuffix(top, "/") + "/" // so that a link to it is followed
	}
	missed := 0
	err = filepath.WalkDir(top, func(path string, e fs.DirEntry, err error) error {
		var more []byte
		if path == top && (err != nil || e.IsDir()) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		} else if err == nil {
			more, err = visit(path, e)
		}
		text = append(text, more...)
		if len(text) > maxOutput {
			text = note(text[:bytes.LastIndexByte(text[:maxOutput], '\n')+1], "cut here; ask for less")
			return fs.SkipAll
		} else if err != nil {
			missed++
		}
		level := strings.Count(strings.TrimPrefix(path, top), "/") + 1
		if e.IsDir() && (level == depth || e.Name() == ".git" || e.Name() == "node_modules") {
			return fs.SkipDir
		}
		return nil
	})
	if missed > 0 {
		text = note(text, "%d left out, being unreadable or over %d MiB", missed, maxFile>>20)
	}
	return text, err
}

func listFiles(ctx context.Context, c Call) ([]byte, error) {
	return walk(ctx, c.Path, max(c.Depth, 1), func(path string, e fs.DirEntry) ([]byte, error) {
		if e.IsDir() {
			path += "/"
		}
		return []byte(oneLine(path) + "\n"), nil
	})
}

func oneLine(path string) string { return strings.ReplaceAll(path, "\n", `\x0a`) }

func search(ctx context.Context, c Call) ([]byte, error) {
	pattern, err := regexp.Compile(c.Pattern)
	glob := strings.TrimPrefix(cmp.Or(c.Glob, "*"), "**/")
	if _, globErr := filepath.Match(glob, ""); err != nil || globErr != nil {
		return nil, errors.Join(err, globErr)
	} else if strings.Contains(glob, "/") {
		return nil, errors.New("glob is matched with a file's name alone; give the folder as path")
	}
	text, err := walk(ctx, c.Path, 0, func(path string, e fs.DirEntry) (found []byte, err error) {
		if wanted, _ := filepath.Match(glob, e.Name()); !wanted || !e.Type().IsRegular() {
			return nil, nil
		}
		data, err := readWhole(path)
		if err != nil || isBinary(data) {
			return nil, err
		}
		number := 0
		for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
			number, line = number+1, bytes.TrimRight(line, "\r\n")
			if len(found) <= maxOutput && pattern.Match(line) {
				found = fmt.Appendf(found, "%s:%d:%.*s", oneLine(path), number, maxMatch, line)
				if len([]rune(string(line[:min(len(line), 5*maxMatch)]))) > maxMatch {
					found = append(found, " [cut]"...)
				}
				found = append(found, '\n')
			}
		}
		return found, nil
	})
	if len(text) == 0 && err == nil {
		text = note(nil, "no match")
	}
	return text, err
}
