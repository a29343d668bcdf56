package homes

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// history lists what is copied between homes. Nothing here is run, or loaded as settings
// or standing instructions; Claude Code's memory folder and Gemini's tmp/bin are left out for that.
var history = []struct{ globs, whose string }{
	{".bash_history .zsh_history .histfile .ash_history .local/share/fish/fish_history", "shells"},
	{".python_history .node_repl_history .psql_history .mysql_history .sqlite_history", "interpreters"},
	{".claude/history.jsonl .claude/projects/*/*.jsonl .claude/projects/*/*/subagents/*.jsonl .claude/projects/*/*/tool-results/* " +
		".claude/todos/*.json .claude/plans/*.md .claude/file-history/*/*", "Claude Code"},
	{".codex/history.jsonl .codex/session_index.jsonl .codex/sessions/*/*/*/*.jsonl* .codex/archived_sessions/*.jsonl*", "Codex"},
	{".gemini/tmp/*/chats/*.json* .gemini/tmp/*/logs.json .gemini/tmp/*/checkpoint-*.json .gemini/tmp/*/shell_history " +
		".gemini/tmp/*/.project_root .gemini/projects.json", "Gemini CLI"},
	{".local/share/opencode/storage/{session,message,part}/*/*.json .local/share/opencode/storage/{session_diff,todo}/*.json " +
		".local/share/opencode/storage/migration .local/state/opencode/prompt-history.jsonl", "opencode"},
}

// database has the sessions of newer versions of opencode. It is copied with its journal, and only at rest.
const database = ".local/share/opencode/opencode.db"

// olderFolder, in a home, has the versions that were set aside.
const olderFolder = ".cordon-older-history"

// Bounds on one copying, so that a workload cannot stall the next start or fill the disk.
const (
	maxBytes   = 2 << 30
	maxEntries = 200_000
)

func historyGlobs() (globs []string) {
	for _, row := range history {
		globs = append(globs, strings.Fields(row.globs)...)
	}
	return globs
}

func isHistory(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
}

// leadsToHistory reports whether a glob could match something below dir.
func leadsToHistory(globs []string, dir string) bool {
	depth := strings.Count(dir, "/") + 1
	return slices.ContainsFunc(globs, func(glob string) bool {
		parts := strings.Split(glob, "/")
		return len(parts) > depth && doublestar.MatchUnvalidated(strings.Join(parts[:depth], "/"), dir)
	})
}

type copier struct {
	from, to *os.Root
	room     int64
	busy     bool // a run is writing in from
}

// copyHistory brings what has changed in one reach's home into another's. What a workload
// has made unreadable, or has put in the way, is passed over; a full disk is an error.
func copyHistory(fromDir, toDir string, busy bool) (err error) {
	c := copier{room: maxBytes, busy: busy}
	from, to := filepath.Join(fromDir, "home"), filepath.Join(toDir, "home")
	since, seen := modified(toDir, CopiedFile), modified(fromDir, CopiedFile)
	if err := errors.Join(os.MkdirAll(to, 0o700), os.Chmod(to, 0o700)); err != nil {
		return err
	}
	if c.to, err = os.OpenRoot(to); err != nil {
		return err
	}
	defer c.to.Close()
	if c.from, err = os.OpenRoot(from); err != nil {
		return onlyFullDisk(err)
	}
	defer c.from.Close()
	globs := historyGlobs()
	walk(c.from, maxEntries, func(name string, entry fs.DirEntry) bool {
		if entry.Type().IsRegular() && err == nil && isHistory(globs, name) {
			err = onlyFullDisk(c.bring(since, seen, name))
		}
		return entry.IsDir() && leadsToHistory(globs, name)
	})
	if err != nil || busy {
		return err
	}
	return onlyFullDisk(c.bring(modified(toDir, DatabaseFile), modified(fromDir, DatabaseFile), database, database+"-wal"))
}

func onlyFullDisk(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("copy the history from another home: %w", err)
	}
	return nil
}

// bring updates a file, with its journal if it has one. This home has taken
// in the other's changes up to since, and the other has this one's up to seen.
func (c *copier) bring(since, seen time.Time, names ...string) error {
	theirs, ours := newest(c.from, names...), newest(c.to, names...)
	if theirs.IsZero() || theirs.Before(since) {
		return nil
	}
	if !ours.IsZero() && (!ours.Before(seen) || theirs.Before(ours)) { // both have changed
		if done, err := c.merge(names, theirs.After(ours)); done || err != nil {
			return err
		}
		if !theirs.After(ours) {
			return c.setAside(c.from, theirs, names)
		}
		if err := c.setAside(c.to, ours, names); err != nil {
			return err
		}
	}
	if err := c.copy(c.from, names[0], names[0]); err != nil || len(names) == 1 {
		return err
	}
	_, _ = c.to.Remove(names[1]), c.to.Remove(names[0]+"-shm") // they belong to the file that was replaced
	return c.copy(c.from, names[1], names[1])
}

// setAside keeps the older of two versions that cannot be merged.
func (c *copier) setAside(home *os.Root, changed time.Time, names []string) error {
	for _, name := range names {
		err := c.copy(home, name, path.Join(olderFolder, changed.UTC().Format("2006-01-02T15.04.05.000"), name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func newest(root *os.Root, names ...string) (latest time.Time) {
	for _, name := range names {
		if info, err := root.Lstat(name); err == nil && info.Mode().IsRegular() && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}

// copy replaces a file whole, with one that is not executable and has the same time.
func (c *copier) copy(home *os.Root, source, name string) error {
	in, err := home.OpenFile(source, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > c.room {
		return errors.Join(err, fs.ErrInvalid)
	}
	c.room -= info.Size()
	return c.put(name, io.LimitReader(in, info.Size()), info.ModTime())
}

func (c *copier) put(name string, content io.Reader, changed time.Time) error {
	if err := c.to.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	temporary := name + "." + rand.Text()
	out, err := c.to.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if now := time.Now(); changed.After(now) { // or it would win over all later history
		changed = now
	}
	_, err = io.Copy(out, content)
	if err = errors.Join(err, out.Close(), c.to.Chtimes(temporary, changed, changed)); err == nil {
		err = c.to.Rename(temporary, name)
	}
	if err != nil {
		_ = c.to.Remove(temporary)
	}
	return err
}

// LeftBehind names a few things that runs made or changed in the previous home, and that this one lacks. Call it once this one is filled.
func (h *Home) LeftBehind() (names []string) {
	previous, err := os.OpenRoot(h.Previous)
	if err != nil {
		return nil
	}
	defer previous.Close()
	const mostNames, mostEntries = 5, 2000
	var ledger struct {
		Files map[string]struct{ Digest string } // of the copies of the host's settings
	}
	text, _ := os.ReadFile(filepath.Join(h.Previous+LedgerSuffix, "ledger.json"))
	_ = json.Unmarshal(text, &ledger) // a home may have none
	walk(previous, mostEntries, func(name string, entry fs.DirEntry) bool {
		top, _, _ := strings.Cut(name, "/")
		if len(names) == mostNames || slices.Contains(names, top) {
			return false
		}
		// Empty files and folders are mostly the mount points of earlier runs.
		if info, err := previous.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			return entry.IsDir()
		}
		given, isCopy := ledger.Files[name]
		if isCopy && fileDigest(previous, name) != given.Digest || !isCopy && modified(filepath.Join(h.Dir, "home"), name).IsZero() {
			names = append(names, top)
		}
		return false
	})
	return names
}

// fileDigest covers at most the first 64 MiB, as a workload chose the size.
func fileDigest(home *os.Root, name string) string {
	file, err := home.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, 64<<20)); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// walk visits at most limit entries, outer ones first, and enters the folders for which visit is true.
func walk(root *os.Root, limit int, visit func(name string, entry fs.DirEntry) (enter bool)) {
	for queue := []string{"."}; len(queue) > 0 && limit > 0; queue = queue[1:] {
		dir, err := root.OpenFile(queue[0], os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(limit)
		_ = dir.Close()
		limit -= len(entries)
		for _, entry := range entries {
			if name := path.Join(queue[0], entry.Name()); visit(name, entry) {
				queue = append(queue, name)
			}
		}
	}
}
