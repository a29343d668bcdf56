// Package gitstate reads and changes what a git directory says, without running git:
// its refs and stash, as files or reftables, and its index.
//
// It assumes that every byte may be hostile, so each reader is bounded. It changes no
// repository itself: it returns the files to write, and locking and ordering are the caller's.
package gitstate

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// Dir reads one git directory; for a linked worktree, its own worktrees/NAME.
// Names are relative to it. It is up to a Dir to refuse a file that is too large.
type Dir interface {
	// ReadFile returns fs.ErrNotExist if there is no regular file.
	ReadFile(name string) ([]byte, error)
	// Walk returns the names of all regular files at any depth below folder, and none if it is absent.
	Walk(folder string) ([]string, error)
}

// Facts are what a git directory means, however it is stored. An empty value
// is the same as no key. The keys are:
//
//	HEAD, refs/...     an id, or "ref: " and a name. A reftable also has root refs such as CHERRY_PICK_HEAD
//	stash/<commit id>  an entry of the stash: "Name <email> seconds zone", a tab, its message, and a newline
//	                   for each entry of the same second that lies below it
//	index/<path>       all stages of a path, without stat data. A sparse folder's path ends in a slash
type Facts map[string]string

const (
	stashPrefix = "stash/"
	indexPrefix = "index/"
)

// IsStateFile reports whether name is one of the files that ReadRefs and ReadIndex interpret.
func IsStateFile(name string) bool {
	switch name {
	case "HEAD", packedRefsFile, "logs/" + stashRef, "index":
		return true
	}
	return strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "reftable/") ||
		strings.HasPrefix(name, "sharedindex.") && !strings.Contains(name, "/")
}

// A Stamp says who changed a ref, when and why, for its reflog.
type Stamp struct {
	Name, Email string
	Time        time.Time
	Message     string
}

// An Edit is a set of changes to the files of a git directory.
type Edit struct {
	Write  map[string][]byte // files to create or replace
	Remove []string          // files to remove; one may stand where Write needs a folder, or the reverse
	Locks  []string          // the lock files that git itself would hold meanwhile
}

// A ClashError means that git cannot hold two keys at once, because one would be a folder of the other.
type ClashError struct{ Key, With string }

func (e *ClashError) Error() string {
	return fmt.Sprintf("%q cannot exist beside %q", e.Key, e.With)
}

// Change works out the edit that gives d these facts and leaves its others
// alone. An empty value deletes. It writes nothing, and is deterministic.
//
// If log is not nil, each branch that moves gets a reflog entry, and so does
// HEAD if it or its branch moves to a commit that d can name. An added stash
// entry goes above all that are older than it.
func Change(d Dir, f gitdata.Format, facts Facts, log *Stamp) (Edit, error) {
	refs, stash, paths := map[string]string{}, map[string]string{}, map[string]string{}
	for key, value := range facts {
		if path, ok := strings.CutPrefix(key, indexPrefix); ok {
			paths[path] = value
		} else if id, ok := strings.CutPrefix(key, stashPrefix); ok {
			stash[id] = value
		} else {
			refs[key] = value
		}
	}
	edit := Edit{Write: map[string][]byte{}}
	var err error
	if len(refs)+len(stash) > 0 {
		err = changeRefs(&edit, d, f, refs, stash, log)
	}
	if len(paths) > 0 && err == nil {
		err = changeIndex(&edit, d, f, paths)
	}
	if err != nil {
		return Edit{}, err
	}
	slices.Sort(edit.Remove)
	slices.Sort(edit.Locks)
	edit.Locks = slices.Compact(edit.Locks)
	return edit, nil
}

// findClash returns a name in the sorted list that is a folder of name, or is below it.
func findClash(name string, sorted []string) (string, bool) {
	for i := range len(name) {
		if name[i] != '/' {
			continue
		}
		for _, folder := range []string{name[:i], name[:i+1]} { // an index names a sparse folder with its slash
			if _, found := slices.BinarySearch(sorted, folder); found && folder != name {
				return folder, true
			}
		}
	}
	below := strings.TrimSuffix(name, "/") + "/"
	i, found := slices.BinarySearch(sorted, below)
	if found && below == name {
		i++
	}
	if i < len(sorted) && strings.HasPrefix(sorted[i], below) {
		return sorted[i], true
	}
	return "", false
}

func readIfPresent(d Dir, name string) (data []byte, present bool, err error) {
	data, err = d.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return data, err == nil, err
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func badFact(key string) error { return fmt.Errorf("git cannot hold %.200q with this value", key) }
